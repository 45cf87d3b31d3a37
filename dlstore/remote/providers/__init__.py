"""A file for each provider, imported when one of its URLs is first used, and what they share."""
