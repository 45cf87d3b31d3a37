"""Views, and reading their records, fields and columns: the internal API under ArenaDataset."""
