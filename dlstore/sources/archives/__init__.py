"""Tar and zip files: of ordinary files, or as a WebDataset."""
