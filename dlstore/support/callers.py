"""Who is calling: frameworks drive a dataset or a loader without telling it so."""

import sys
import warnings
from collections.abc import Iterator
from types import FrameType


def frames(most: int = sys.maxsize) -> Iterator[FrameType]:
    """From the function that iterates over them, outwards."""
    frame: FrameType | None = sys._getframe(1)
    while frame and (most := most - 1) >= 0:
        yield frame
        frame = frame.f_back


def module_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def warn(message: str) -> None:
    """Points at the nearest caller that is not dlstore."""
    outside = (
        n for n, f in enumerate(frames()) if not module_of(f).startswith(("dlstore.", "contextlib"))
    )
    warnings.warn(message, stacklevel=next(outside, 1))
