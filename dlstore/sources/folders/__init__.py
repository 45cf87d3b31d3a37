"""Finding a source's files: walking folders, parts and splits, and the files that a table names."""
