"""The order in which records are read, and the read-ahead that follows from it."""
