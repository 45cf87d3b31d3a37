"""A file for each record, as ImageFolder has them."""

from pathlib import Path

from benchmarks.peers.sources import Record
from benchmarks.peers.workloads import Workload


def path_of(folder: Path, index: int) -> str:
    return f"{folder}/{index}.jpg"


def build(work: Workload, records: list[Record], folder: Path) -> None:
    for record in records:
        Path(path_of(folder, record["id"])).write_bytes(record["x"])


def read(folder: Path, index: int) -> bytes:
    with open(path_of(folder, index), "rb", buffering=0) as file:
        return file.readall()
