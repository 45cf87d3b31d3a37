"""How to read a folder or a tar for which no format is named. It starts in `layouts.py`."""
