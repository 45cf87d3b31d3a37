"""Why data loading is slow.

`watch` samples a job into a `Recording`, `Job` turns that into roles and rates, the `rules` turn
those into findings, and `report` lays them out. Only `watch` and its readers touch the system.
"""
