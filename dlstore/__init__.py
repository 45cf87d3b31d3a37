"""Fast, safe datasets for PyTorch."""

from dlstore.errors import CorruptError, Error, FormatError, SourceError

__all__ = ["CorruptError", "Error", "FormatError", "SourceError"]
