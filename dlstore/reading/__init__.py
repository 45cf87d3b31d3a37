"""The jobs behind ArenaDataset, a module for each."""
