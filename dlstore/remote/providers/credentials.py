"""Credentials that are looked up once, passed on to workers, and renewed before they expire."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from typing import Any

from dlstore.remote.providers.forks import setup_lock

#: Refusals within this many seconds of a look-up that one of them caused share its result.
STORM_SECONDS = 2.0
#: Credentials are renewed this many seconds before they expire, or halfway if that is later.
MARGIN_SECONDS = 600.0


class Credentials:
    """Plain data, with no lock or connection, so that it can be forked and pickled."""

    def __init__(self) -> None:
        self.value: Any = None
        #: Whether the look-up after the last refusal found nothing new.
        self.is_stuck = False
        self._expires_at = self._renew_at = self._refused_at = -math.inf

    def get(
        self, look_up: Callable[[], tuple[Any, float]], was_refused: bool = False
    ) -> tuple[Any, float]:
        """The value, and for how many seconds to use it. `look_up` gives one and its lifetime."""
        if self._is_due(was_refused):
            with setup_lock:
                if self._is_due(was_refused):
                    self._renew(look_up, was_refused)
        # In this order, so that a renewal on another thread cannot give an old value a new life.
        seconds = max(self._renew_at - time.time(), 0.1)
        return self.value, seconds

    def _is_due(self, was_refused: bool) -> bool:
        now = time.time()
        return now >= self._renew_at or (was_refused and now >= self._refused_at + STORM_SECONDS)

    def _renew(self, look_up: Callable[[], tuple[Any, float]], was_refused: bool) -> None:
        old = self.value
        try:
            self.value, lifetime = look_up()
            self._expires_at = time.time() + lifetime
        except Exception:
            # Their source may be busy for a moment, and the old ones still work.
            if was_refused or time.time() >= self._expires_at:
                raise
        finally:
            if was_refused:
                self._refused_at, self.is_stuck = time.time(), self.value == old
        left = self._expires_at - time.time()
        self._renew_at = time.time() + max(left - MARGIN_SECONDS, left / 2, 0.5)
