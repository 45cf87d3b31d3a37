"""A module for each loader in the race, imported only in that loader's own environment.

build(work, records, folder)     stores the records in an empty folder
settings(work)                   the keyword arguments to try; the fastest are raced
loader(work, folder, **setting)  a function that starts a shuffled epoch of batches
seconds_compiling()              optional: counts towards the first batch, but not the rate
clean_up()                       optional: runs after a trial has been killed
"""
