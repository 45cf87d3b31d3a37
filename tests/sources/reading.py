"""Makes small sources, opens one as `build` does, and keeps everything that it gives."""

import io
import tarfile
from dataclasses import dataclass

from PIL import Image

from dlstore import sources
from dlstore.sources.base import BadEntry, Entry, Source


@dataclass
class Reading:
    format: str
    source: Source
    good: list[Entry]
    bad: list[BadEntry]

    @property
    def records(self):
        assert self.bad == []
        return [entry.record for entry in self.good]

    @property
    def notes(self):
        return "\n".join(self.source.notes)


def read(*paths, format=None, **options):
    found = sources.formats()[format] if format else sources.recognise(paths)
    assert options.keys() <= {option.name for option in found.options}
    source = found.open(paths, options)
    entries = list(source.entries())
    assert source.count in (None, len(entries))
    good = [entry for entry in entries if isinstance(entry, Entry)]
    return Reading(found.name, source, good, [e for e in entries if isinstance(e, BadEntry)])


def save(path, content, encoding="utf-8"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode(encoding) if isinstance(content, str) else content)
    return path


def png(shade):
    return saved(Image.new("L", (4, 3), shade).save, "PNG")


def tar(*members, compression=""):
    buffer = io.BytesIO()
    with tarfile.open(None, f"w:{compression}", buffer) as archive:
        for name, data in members:
            header = tarfile.TarInfo(name)
            header.size = len(data)
            archive.addfile(header, io.BytesIO(data))
    return buffer.getvalue()


def saved(save, *values, **options):
    save(file := io.BytesIO(), *values, **options)
    return file.getvalue()
