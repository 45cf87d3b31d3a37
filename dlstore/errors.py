"""The exceptions that dlstore raises for bad data. System failures are plain `OSError`s."""


class Error(Exception):
    """The base of dlstore's own exceptions."""


class FormatError(Error):
    """Not a store, a store from a newer version, or a set with a shard missing."""


class CorruptError(Error):
    """Damaged data. The message names the file, and the record where there is one."""


class SourceError(Error):
    """A source that `build` cannot read. The message names the place and the cause."""


def note_record(error: Exception, index: object) -> None:
    error.add_note(f"while loading record {index}")
