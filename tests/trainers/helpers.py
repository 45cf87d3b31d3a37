import json
from pathlib import Path

from tests.remote.servers import free_port
from tests.sampling.helpers import run_together

EVERY_RECORD = list(range(37))


def run_on_two_ranks(job, folder):
    """For each name that the job notes, what each rank saw."""
    torchrun = ["-m", "torch.distributed.run", "--nproc-per-node=2", f"--master-port={free_port()}"]
    torchrun += ["--master-addr=127.0.0.1", "--local-addr=127.0.0.1"]
    run_together([*torchrun, Path(__file__).parent / "jobs" / job, folder])
    ranks = [json.loads((folder / f"rank{rank}.json").read_text()) for rank in range(2)]
    return {name: [rank[name] for rank in ranks] for name in ranks[0]}
