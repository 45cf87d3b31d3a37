"""Who is in the race from the bucket."""

from dataclasses import replace

from benchmarks.bucket.rows import ROWS
from benchmarks.peers.roster import OURS, PEERS

SIDES = tuple(
    replace(side, package="benchmarks.bucket.sides")
    for side in (OURS, *PEERS)
    if side.module in ("dlstore", "litdata", "mosaic", "webdataset")
)
CHOICES = (*ROWS, *(side.module for side in SIDES))
