"""Small aids that know nothing of stores."""
