"""A module for each loader, imported only in that loader's own environment.

SETTINGS                        by row, the keyword arguments to try; the fastest are raced
build(corpus, source, folder)   stores one source in an empty folder
begin(job, state, **setting)    endless batches, and a function that gives the state to resume from

A batch has "tokens", "positions" and "segments". With the setting `bounds="numpy"` the last two
come from `corpus.with_bounds` and not from the loader, and with `bounds=None` they are left out.
"""
