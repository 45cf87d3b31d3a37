"""Writes the results of a run into the manual."""
