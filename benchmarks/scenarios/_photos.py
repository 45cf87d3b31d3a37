"""What the scenarios about photographs share."""

import hashlib
import os
from pathlib import Path
from typing import Any

import dlstore
from benchmarks.harness import Bench


def cache_name(folder: Path, variant: str) -> str:
    digest = hashlib.sha256(os.fsencode(folder.resolve())).hexdigest()[:8]
    return f"photos-{digest}-{variant}"


def store_of(bench: Bench, folder: Path, variant: str = "original", **options: Any) -> Any:
    name = cache_name(folder, f"{variant}.dls")
    return dlstore.ArenaDataset(
        bench.cached(name, lambda to: dlstore.build(folder, to, quiet=True, **options))
    )
