"""What a rule concludes."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Finding:
    id: str
    summary: str
    evidence: str
    remedy: str
    # From 0 to 1: how much of the job's time, or of a resource, is at stake.
    weight: float
    # A fault is waste that can be removed. Even a healthy job has a bottleneck somewhere.
    severity: Literal["fault", "bottleneck"] = "fault"
