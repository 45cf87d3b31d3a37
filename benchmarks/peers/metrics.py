"""What is reported of each side."""

from typing import NamedTuple


class Metric(NamedTuple):
    name: str
    unit: str


METRICS = {
    "rate": Metric("speed", "samples/s"),
    "cpu": Metric("CPU time", "µs a sample"),
    "pss": Metric("PSS", "MiB"),
    "private": Metric("PSS without files", "MiB"),
    "first": Metric("first batch", "ms"),
    "build": Metric("build", "s"),
    "size": Metric("size", "MiB"),
}
