"""The order of a `Mix`: which source gives each sample, and how that changes and resumes."""
