"""Who is in the race on tokens, and in which rows."""

from dataclasses import replace

from benchmarks.peers.roster import PEERS, Side

ROWS = ("concat", "best_fit", "plan", "start", "windows")
PACKAGE = "benchmarks.tokens.sides"
_CUTTING = frozenset({"concat", "start"})
_FITTING = _CUTTING | {"best_fit", "plan"}
(_LITDATA,) = (peer for peer in PEERS if peer.module == "litdata")

OURS = Side("dlstore", "dlstore", (), frozenset(ROWS), PACKAGE, is_ours=True)
SIDES = (
    OURS,
    Side("grain", "Grain", ("grain==0.2.18",), _FITTING, PACKAGE),
    # Later versions need Python 3.12.
    Side("megatron", "Megatron Core", ("megatron-core==0.16.1",), _CUTTING, PACKAGE),
    replace(_LITDATA, workloads=_CUTTING, package=PACKAGE),
    Side("zephon", "Zephon", ("zephon[parquet]==0.2.0",), _FITTING, PACKAGE),
)
CHOICES = (*ROWS, *(side.module for side in SIDES))
