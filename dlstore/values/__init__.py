"""The values that records hold, and all that the C core calls back for."""
