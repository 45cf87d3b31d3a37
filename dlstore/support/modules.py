"""Libraries that matter only if the program has imported them."""

import sys
from typing import Any


def imported(name: str) -> Any:
    """The module, or None. One that another thread is still importing may lack any name."""
    module = sys.modules.get(name)
    return None if getattr(getattr(module, "__spec__", None), "_initializing", False) else module
