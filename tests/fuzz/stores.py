"""Small stores of every kind, and the means to change one without breaking its checksums."""

import io
import struct
from pathlib import Path

import numpy as np
import xxhash
from PIL import Image

import dlstore
from dlstore.store.writer import StoreWriter

PAGE = 4096
KINDS = ("fixed", "ragged", "values", "heads", "chunks", "images", "links", "empty", "tokens")
KINDS += ("made",)


def jpeg(height, width, mode="RGB", noise=64, **options):
    rng = np.random.default_rng(height)
    slope = np.add.outer(np.arange(height), np.arange(width))[..., None]
    pixels = (slope + rng.integers(0, noise, (height, width, 3))).astype(np.uint8)
    file = io.BytesIO()
    Image.fromarray(pixels).convert(mode).save(file, "JPEG", **options)
    return file.getvalue()


def _values(i):
    return {
        "label": i,
        "text": "é" * i,
        "list": [1.5, None, {"a": [i, -i], "b": [0.5]}, (True, b"xy"), []] * (i + 1),
        (1, "key"): {"big": 1 << 70, "path": Path("a/b"), np.int16(2): np.str_("ab")},
        "rows": np.zeros(i + 1, [("a", "<u2"), ("b", "<f4", (2,))]),
        "time": np.datetime64(i, "D"),
        "score": np.float32(i),
    }


def _chunks(i):
    return {
        "grid": (np.arange(200 * 180) // 900 + i).astype("<u2").reshape(200, 180),
        "tokens": np.arange(300 + i, dtype="<i4"),
        "wide": np.zeros((130 + i, 1), "<f8"),
        "bytes": b"ab" * 600,
        "raw": np.random.default_rng(i).integers(0, 256, 1040, np.uint8),
    }


def _write(path, records, **options):
    with dlstore.Writer(path, **options) as writer:
        writer.extend(records)


def write_all(folder):
    """Gives the paths of the stores, by kind."""
    paths = {kind: Path(folder, f"{kind}.dls") for kind in KINDS}
    fixed = [(np.full((6, 5), i, np.uint8), i) for i in range(9)]
    _write(paths["fixed"], fixed, names=("image", "label"), metadata={"classes": ["a", "b"]})
    _write(paths["ragged"], [np.arange(i * 4, dtype="<i2").reshape(-1, 2) for i in range(7)])
    _write(paths["values"], map(_values, range(3)), metadata={"mean": np.ones(3)})
    _write(paths["heads"], map(_values, range(3, 6)), compression="lz4")
    _write(paths["chunks"], map(_chunks, range(2)), compression="lz4")
    _write(paths["empty"], [])
    lengths = (3, 0, 9, 1, 14, 2)
    _write(paths["tokens"], [{"a": np.arange(n, dtype="<u2"), "b": [300] * n} for n in lengths])
    source = dlstore.ArenaDataset(paths["tokens"])
    options = {"kinds": {"c": "T"}, "workers": 0, "quiet": True}
    dlstore.build(source, paths["made"], transform=lambda r: {"c": r["a"]}, **options).close()
    photos = Path(folder, "photos")
    for i in range(3):
        (photos / f"class{i % 2}").mkdir(parents=True, exist_ok=True)
        (photos / f"class{i % 2}" / f"{i}.jpg").write_bytes(jpeg(9 + i, 10, optimize=True))
    dlstore.build(photos, paths["images"], shuffle=True, workers=1, quiet=True).close()
    dlstore.build(photos, paths["links"], link=True, workers=1, quiet=True).close()
    return paths


def sections(file):
    """The offset and size of each, by name."""
    (count,) = struct.unpack_from("<I", file, 88)
    entries = struct.iter_unpack("<12sIQQ", file[128 : 128 + 32 * count])
    return {name.rstrip(b"\0").decode(): (offset, size) for name, _, offset, size in entries}


def document(value):
    """The bytes of a section that holds this value."""
    writer = StoreWriter.temporary(None)
    writer.metadata = value
    storage = writer.finish()
    section = bytearray(storage.shards[0].sections["metadata"][1])
    storage.core.read_section(0, "metadata", 0, section)
    return section


def rebuilt(file, count=None, form=None, **changed):
    """The file with other sections, another number of records or another form for all."""
    out, table = bytearray(file[:PAGE]), b""
    for name, (start, size) in sections(file).items():
        content = changed.get(name.replace("-", "_"), file[start : start + size])
        out += bytes(-len(out) % (PAGE if name == "checksums" else 16))
        content = bytes(4 * (len(out) // PAGE - 1)) if name == "checksums" else content
        table += struct.pack("<12sIQQ", name.encode(), 1, len(out), len(content))
        out += content
    out[128 : 128 + len(table)] = table
    for offset, number in ((16, len(out)), (24, count), (80, form)):
        if number is not None:
            struct.pack_into("<Q", out, offset, number)
    return sealed(out)


def sealed(file):
    """The file with the checksums that its content asks for."""
    file = bytearray(file)
    struct.pack_into("<Q", file, PAGE - 8, xxhash.xxh3_64_intdigest(file[: PAGE - 8]))
    pages = (len(file) - PAGE) // (PAGE + 4)
    for page in range(1, pages + 1):
        checksum = xxhash.xxh3_64_intdigest(file[page * PAGE : (page + 1) * PAGE], page)
        struct.pack_into("<I", file, len(file) - 4 * (pages + 1 - page), checksum & 0xFFFFFFFF)
    return file
