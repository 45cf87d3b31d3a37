"""The work that every side is given."""

from dataclasses import dataclass
from pathlib import Path

BATCH = 64
ROWS = ("block", "full", "faults", "ranks", "reuse", "selection", "start", "jpegs", "small")


@dataclass(frozen=True)
class Data:
    """A set of records, which each side stores in its own format."""

    name: str
    count: int
    record_bytes: int  # the mean
    photos: Path | None = None  # without them, the records are noise
    shard_bytes: int | None = None  # by default, the size that suits the side

    @property
    def size(self) -> int:
        return self.count * self.record_bytes


@dataclass(frozen=True)
class Job:
    """What one process reads."""

    data: Data
    folder: Path  # of the side's copy; its name is the bucket's
    cache: Path
    cache_size: int
    shuffle: str = "block"  # or "full"
    batch_size: int = BATCH
    selection: tuple[int, ...] | None = None
    decodes: bool = False
    is_local: bool = False
    has_faults: bool = False
    rank: int = 0
    ranks: int = 1
    seconds: float = 40  # when an epoch is cut off

    @property
    def url(self) -> str:
        return str(self.folder) if self.is_local else f"s3://{self.folder.name}/"

    @property
    def count(self) -> int:
        return len(self.selection) if self.selection else self.data.count
