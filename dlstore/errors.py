"""The exceptions that dlstore raises for bad data. System failures are plain `OSError`s."""

import contextlib
import errno


class Error(Exception):
    """The base of dlstore's own exceptions."""

    #: For an error about one record, its index in the dataset that was being read.
    index: int | None = None


class FormatError(Error):
    """Not a store, a store from a newer version, or a set with a shard missing."""


class CorruptError(Error):
    """Damaged data. The message names the file, and the record where there is one."""


class SourceError(Error):
    """A source that `build` cannot read. The message names the place and the cause."""


def note_record(error: Exception, index: object, place: str = "") -> None:
    """`index` is the dataset's. `place` names the record in its store, as `dlstore show` does."""
    if is_remote(error):
        return
    with contextlib.suppress(AttributeError):  # a frozen dataclass takes neither
        error.index = index  # type: ignore[attr-defined]
        if not place:
            error.add_note(f"while loading record {index!r}")
        elif place not in str(error):
            error.add_note(f"while loading {place.removesuffix(': ')}, which is dataset[{index}]")


def remote_error(number: int, message: str) -> Exception:
    """What the core raises when a server refuses or fails."""
    error = CorruptError(message) if number == errno.ESTALE else OSError(number, message)
    vars(error)["_is_remote"] = True
    return error


def is_remote(error: BaseException | None) -> bool:
    """Whether a server is at fault, and so no record, which must therefore not be skipped."""
    for _ in range(20):  # the user's code may have wrapped it
        if error is None or "_is_remote" in vars(error):
            break
        error = error.__cause__ or error.__context__
    return error is not None and "_is_remote" in vars(error)
