"""Store files: opening, checking and writing them."""
