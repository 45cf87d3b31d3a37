"""What a build tells its user."""

from __future__ import annotations

import shutil
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TextIO, TypeVar

from dlstore.building.inputs import Input
from dlstore.building.settings import Settings
from dlstore.sources.base import BadEntry, Doubt
from dlstore.store.storage import Storage
from dlstore.support.progress import byte_progress, print_above_progress, with_progress
from dlstore.support.text import counted, format_size, is_identifier, printable
from dlstore.views.base import View
from dlstore.views.fields import names_at

T = TypeVar("T")

_MOST_VARIABLES = 20


class Report:
    """Skipped entries and doubts go to stderr even without a stream."""

    def __init__(self, stream: TextIO | None, progress: bool) -> None:
        self.kept_shards = self.appended = 0
        #: What there is to tell of images, of how many, and where the first is.
        self.outcomes: Counter[str] = Counter()
        self._first_places: dict[str, str] = {}
        self.is_quiet = stream is None
        self._skipped = 0
        self._stream = stream
        self._progress = progress
        self._start = time.monotonic()

    def found(self, input: Input) -> None:
        self._say([f"Found in {input.label}: {input.source.summary}"])

    def track(self, items: Iterable[T], doing: str, total: int | None) -> Iterable[T]:
        return with_progress(items, doing, total) if self._progress else items

    def needs_room(self, what: str, scratch: Path, remedy: str) -> None:
        free = format_size(shutil.disk_usage(scratch).free)
        where = f"{scratch}, which has {free} free; TMPDIR moves that, and {remedy}"
        self._say([f"{what} waits for its upload in {where}."])

    def uploading(self, store: Storage) -> AbstractContextManager[Callable[[int], object]]:
        return byte_progress("uploading", store.shards[0].file_size, self._progress)

    def tally(self, outcomes: Iterable[str], place: str) -> None:
        for outcome in outcomes:
            self.outcomes[outcome] += 1
            self._first_places.setdefault(outcome, place)

    def skip(self, bad: BadEntry) -> None:
        self._skipped += 1
        self.caution(f"Skipped {bad.place}: {bad.cause}")

    def caution(self, message: str) -> None:
        print_above_progress(printable(message), sys.stderr)

    def kept_from_code(self) -> None:
        self.caution(
            "Keeping what an earlier run wrote, since the Python code and the values that it uses "
            "look the same; if anything else that it reads has changed, use --overwrite."
        )

    def finished(self, view: View, input: Input, settings: Settings, out: str) -> None:
        if self._stream:
            self._say(self._remarks(input, settings))
            self._say([self._result(view, settings, out)])
            if not settings.shard or settings.shard[0] == 0:
                opening = _opening_lines(view, input, out)
                self._say(["", *(f"    {line}" for line in opening)])
        else:
            for remark in self._remarks(input, settings):
                if isinstance(remark, Doubt):
                    self.caution(remark)

    def _remarks(self, input: Input, settings: Settings) -> Iterator[str]:
        for what, count in input.source.passed_over.most_common():
            if count:
                yield f"Passed over {what}: {count:,}"
        if self._skipped:
            yield f"Skipped {counted(self._skipped, 'bad entry', 'bad entries')}, listed above"
        for outcome, count in self.outcomes.most_common():
            line = f"Images {outcome}: {count:,}, the first in {self._first_places[outcome]}"
            yield Doubt(line) if isinstance(outcome, Doubt) else line
        yield from dict.fromkeys(input.source.notes)
        if settings.reencodes and not self.outcomes and not self.kept_shards:
            yield "No field is an image, so nothing was re-encoded."
        elif settings.short_side and input.format not in ("imagefolder", "files"):
            yield "Any sizes, boxes or points in other fields still refer to the original images."
        is_split = input.source.entry_at or settings.has_transform
        if settings.workers and input.is_python and not is_split:
            yield "An iterable cannot be split among workers, so one process ran it."
        if settings.link:
            yield f"The images stay in {input.source.link_root}, and must not move or change."
        if self.kept_shards:
            yield f"Kept {counted(self.kept_shards, 'shard')} from an earlier run of this build."

    def _result(self, view: View, settings: Settings, out: str) -> str:
        size = format_size(sum(shard.file_size for shard in view.shards))
        contents = f"{counted(len(view), 'record')}, {size}"
        took = f"{time.monotonic() - self._start:.1f} s"
        if settings.shard:
            path = view.shards[0].path
            which = f"{path} (shard {settings.shard[0]}/{settings.shard[1]})"
            if self.kept_shards:
                return f"{which} has {contents}; --overwrite builds it again"
            return f"Wrote {contents}, to {which} in {took}"
        shards = f"{counted(len(view.shards), 'shard')} in " if settings.shard_size else ""
        if settings.append:
            return f"Appended {counted(self.appended, 'record')} in {took}; {out} has {contents}"
        return f"Wrote {contents}, to {shards}{out} in {took}"

    def _say(self, lines: Iterable[str]) -> None:
        if self._stream:
            for line in lines:
                print(printable(line), file=self._stream, flush=True)


def _opening_lines(view: View, input: Input, out: str) -> list[str]:
    fields = names_at(view, ())
    can_be_variables = all(map(is_identifier, fields)) and "ds" not in fields
    if view.manifest.get("build", {}).get("format") == input.format == "raw":
        use = "windows = ds.windows(1024)"
    elif view.schema.kind == "tuple" and 1 < len(fields) <= _MOST_VARIABLES and can_be_variables:
        use = f"{', '.join(map(str, fields))} = ds[0]"
    else:
        use = "record = ds[0]"
    return ["from dlstore import ArenaDataset", f"ds = ArenaDataset({out!r})", use]
