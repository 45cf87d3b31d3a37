"""Who is calling: frameworks drive a dataset or a loader without telling it so."""

import dis
import sys
import warnings
from collections.abc import Iterator
from types import FrameType
from typing import Any


def frames(most: int = sys.maxsize) -> Iterator[FrameType]:
    """From the function that iterates over them, outwards."""
    frame: FrameType | None = sys._getframe(1)
    while frame and (most := most - 1) >= 0:
        yield frame
        frame = frame.f_back


def module_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def is_in_a_call_of_next() -> bool:
    """Whether the user's code is at `next(...)`, as opposed to in a loop or a `break`."""
    inside = ("dlstore.", "contextlib", "torch.utils.data.", "torchdata.", "tqdm.")
    if (frame := next((f for f in frames() if not module_of(f).startswith(inside)), None)) is None:
        return False
    if "next" not in frame.f_code.co_names:
        return False
    code = list(dis.get_instructions(frame.f_code))
    call = [each for each in code if each.offset <= frame.f_lasti][-1]

    def start(instruction: Any) -> tuple[int, int]:
        return instruction.positions.lineno, instruction.positions.col_offset

    # A call begins where the name of its function does.
    return "CALL" in call.opname and any(
        i.argval == "next" and start(i) == start(call) for i in code
    )


def warn(message: str) -> None:
    """Points at the nearest caller that is not dlstore."""
    outside = (
        n for n, f in enumerate(frames()) if not module_of(f).startswith(("dlstore.", "contextlib"))
    )
    warnings.warn(message, stacklevel=next(outside, 1))
