"""A module for each loader in the race, imported only in that loader's own environment.

SHARD_BYTES                       for each set of records, the size of shard that suits it
build(data, records, folder)      stores the records in an empty folder
settings(job)                     keyword arguments to try, likeliest first; none if it cannot do it
loader(job, records, **setting)   opens the set; each pass over the result is a shuffled epoch
finish(job, records, batch)       gives the records' "id", and if the job decodes, their crops "x"
"""
