"""Open store files: which they are, what they say of themselves, and whether that is true."""
