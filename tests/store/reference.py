"""A reader written from docs/format.md alone. It shares no code with dlstore.

It is strict: it asserts what the document promises about any file, as well as decoding it.
"""

import io
import itertools
import json
import math
import os
import struct
from pathlib import Path

import lz4.block
import ml_dtypes
import numpy as np
from PIL import Image
from xxhash import xxh3_64_intdigest, xxh3_128_intdigest

MAGIC = bytes.fromhex("89444C530D0A1A0A")
PAGE = 4096
NONE, BOOL, INT, FLOAT, SMALL_INT, BIG_INT, STR, BYTES, PATH, IMAGE = range(10)
SCALAR, FIXED_ARRAY, ARRAY, LIST, TUPLE, DICT = range(10, 16)
OWN_LAYOUT = 65535


class Cursor:
    def __init__(self, data):
        self.data, self.at = data, 0

    def take(self, size):
        self.at += size
        assert self.at <= len(self.data)
        return self.data[self.at - size : self.at]

    def number(self, code):
        return struct.unpack("<" + code, self.take(struct.calcsize(code)))[0]

    def varint(self):
        value = 0
        for shift in itertools.count(0, 7):
            byte = self.number("B")
            value |= (byte & 127) << shift
            if byte < 128:
                return value

    def text(self):
        return self.take(self.varint())

    def align(self, item_size):
        assert not any(self.take(-self.at % math.gcd(item_size, 16)))

    def finish(self, result):
        assert self.at == len(self.data)
        return result


def dtype_of(description):
    if isinstance(description, list):
        return np.dtype((dtype_of(description[0]), tuple(description[1])))
    if isinstance(description, dict):
        return np.dtype({**description, "formats": list(map(dtype_of, description["formats"]))})
    if description.startswith("{"):
        return dtype_of(json.loads(description))
    return np.dtype(description if description[0] in "<|" else getattr(ml_dtypes, description))


def read_layout(cursor):
    """A tree of (tag, details)."""
    tag = cursor.number("B")
    if tag == IMAGE:
        return tag, cursor.text().decode()
    if tag in (SCALAR, FIXED_ARRAY, ARRAY):
        dtype = dtype_of(cursor.text().decode())
        assert cursor.varint() == dtype.itemsize
        axes = range(0 if tag == SCALAR else cursor.number("B"))
        return tag, (dtype, [cursor.varint() if tag == FIXED_ARRAY else None for _ in axes])
    if tag in (LIST, TUPLE):
        return tag, [read_layout(cursor) for _ in range(cursor.number("I"))]
    if tag == DICT:
        count = cursor.number("I")
        return tag, [(read_key(cursor.text()), read_layout(cursor)) for _ in range(count)]
    assert tag <= PATH
    return tag, None


def read_key(text):
    cursor = Cursor(text)
    layout = read_layout(cursor)
    return Values(text[cursor.at :]).read_all(layout)


def expand(block, size):
    expanded = lz4.block.decompress(block, uncompressed_size=size)
    assert len(expanded) == size
    return expanded


def join_chunks(blob, codec, shape, item_size):
    sides = struct.unpack(f"<{len(shape)}I", blob[len(blob) - 4 * len(shape) :])
    corners = list(itertools.product(*map(range, [0] * len(shape), shape, sides)))
    table = len(blob) - 4 * len(shape) - 8 * len(corners)
    ends = struct.unpack_from(f"<{len(corners)}Q", blob, table)
    assert ends[-1] == table
    items = np.empty((*shape, item_size), np.uint8)
    for corner, start, end in zip(corners, (0, *ends), ends, strict=False):
        box = items[tuple(slice(at, at + side) for at, side in zip(corner, sides, strict=True))]
        assert box.size <= 65536
        stored_as_it_is = end - start == box.size
        chunk = blob[start:end] if stored_as_it_is else expand(blob[start:end], box.size)
        chunk = np.frombuffer(chunk, np.uint8)
        if codec == 2 and not stored_as_it_is:
            assert item_size in (2, 4, 8)
            chunk = chunk.reshape(item_size, -1).T
        box[...] = chunk.reshape(box.shape)
    return items.tobytes()


def open_image(content, mode):
    image = Image.open(io.BytesIO(content))
    if mode.startswith("="):
        return Image.frombytes(mode[1:], image.size, image.tobytes())
    return image.convert(mode) if mode else image


def array_of(content, dtype, shape):
    assert len(content) == math.prod(shape) * dtype.itemsize
    return np.ndarray(shape, dtype, content)


class Values(Cursor):
    def __init__(self, data, record=None, link_root=None):
        super().__init__(data)
        self.record, self.link_root = record, link_root

    def read_all(self, layout):
        return self.finish(self.read(layout))

    def read(self, layout):
        tag, details = layout
        if tag == NONE:
            return None
        if tag in (BOOL, INT, FLOAT):
            return self.number("?qd"[tag - BOOL])
        if tag == SMALL_INT:
            zigzag = self.varint()
            return (zigzag >> 1) ^ -(zigzag & 1)
        if tag == BIG_INT:
            return int.from_bytes(self.payload(), "little", signed=True)
        if tag in (STR, PATH):
            return (str if tag == STR else Path)(self.payload().decode("utf-8", "surrogatepass"))
        if tag == BYTES:
            return self.payload()
        if tag == IMAGE:
            return open_image(self.payload(), details)
        if tag == LIST:
            return self.items(details)
        if tag == TUPLE:
            return tuple(map(self.read, details))
        if tag == DICT:
            return {key: self.read(inner) for key, inner in details}
        dtype, shape = details
        if tag == ARRAY:
            shape = [self.varint() for _ in shape]
            return array_of(self.payload(shape, dtype.itemsize), dtype, shape)
        if tag == FIXED_ARRAY:
            self.align(dtype.itemsize)
        array = array_of(self.take(math.prod(shape) * dtype.itemsize), dtype, shape)
        return array[()] if tag == SCALAR else array

    def items(self, alternatives):
        length = self.varint()
        if [tag for tag, _ in alternatives] in ([FLOAT], [SMALL_INT]):
            return [self.read(alternatives[0]) for _ in range(length)]
        beyond = itertools.count(255)
        choices = (self.number("B") for _ in range(length))
        return [self.read(alternatives[next(beyond) if n == 255 else n]) for n in choices]

    def payload(self, shape=None, item_size=1):
        size, stored = divmod(self.varint(), 4)
        if stored == 0:
            self.align(item_size)
            return self.take(size)
        if stored == 1:
            offset, blob_size, codec = (self.number(code) for code in "QQB")
            assert offset % 16 == 0 and codec <= 2
            content = self.record[offset : offset + blob_size]
            if codec:
                content = join_chunks(content, codec, [size] if shape is None else shape, item_size)
        else:
            assert stored == 2
            mtime, path = self.number("q"), self.link_root / os.fsdecode(self.text())
            assert path.stat().st_mtime_ns == mtime
            content = path.read_bytes()
        assert len(content) == size
        return content


def read_framed(record, layout=None, link_root=None):
    stored_size, size, layout_size, codec = struct.unpack("<4I", record[-16:])
    start = len(record) - 16 - stored_size
    assert start % 16 == 0 and codec <= 1 and (layout is None) == (layout_size > 0)
    head = expand(record[start:-16], size) if codec else record[start:-16]
    assert len(head) == size
    if layout is None:
        cursor = Cursor(head[size - layout_size :])
        layout = cursor.finish(read_layout(cursor))
    return Values(head[: size - layout_size], record, link_root).read_all(layout)


def header_hash(content):
    return struct.pack("<Q", xxh3_64_intdigest(content[:4088]))


def checksums_and_digest(pages):
    checksums, digest = b"", bytes(16)
    for number in range(1, len(pages) // PAGE):
        page_hash = xxh3_64_intdigest(pages[number * PAGE : (number + 1) * PAGE], seed=number)
        checksums += page_hash.to_bytes(8, "little")[:4]
        digest = xxh3_128_intdigest(digest + page_hash.to_bytes(8, "little")).to_bytes(16, "little")
    return checksums, digest


class Store:
    def __init__(self, path):
        self.content = content = Path(path).read_bytes()
        header = struct.unpack_from("<8sIIQQ16s16sIIQQI", content)
        magic, version, self.features, size, self.count, digest, self.set_id = header[:7]
        self.shard, self.shards, _, self.form, section_count = header[7:]
        assert (magic, version, size) == (MAGIC, 1, len(content)) and self.features < 4
        assert content[4088:PAGE] == header_hash(content)
        assert not any(content[92:128] + content[128 + 32 * section_count : 4088])

        self.sections, self.offsets = {}, {}
        for at in range(128, 128 + 32 * section_count, 32):
            name, _, offset, size = struct.unpack_from("<12sIQQ", content, at)
            name = name.rstrip(b"\0").decode()
            assert offset % 16 == 0
            self.sections[name], self.offsets[name] = content[offset : offset + size], offset

        end = self.offsets["checksums"]
        assert self.offsets["records"] == PAGE and self.offsets["layouts"] % PAGE == end % PAGE == 0
        assert (content[end:], digest) == checksums_and_digest(content[:end])

        cursor = Cursor(self.sections["layouts"])
        self.layouts = cursor.finish([read_layout(cursor) for _ in range(cursor.number("I"))])
        self.link_root = Path(os.fsdecode(self.sections.get("link-root", b"")))
        self.metadata = read_framed(self.sections["metadata"])
        self.schema = read_framed(self.sections["schema"])
        self.manifest = read_framed(self.sections["manifest"])

    def record(self, i):
        if "index" in self.sections:
            offset, form = struct.unpack_from("<QQ", self.sections["index"], 16 * i)
        else:
            offset, form = PAGE + i * 16 * -(-(self.form % 2**47) // 16), self.form
        assert offset % 16 == 0
        size, framed, number = form % 2**47, form >> 47 & 1, form >> 48
        record = self.content[offset : offset + size]
        layout = None if number == OWN_LAYOUT else self.layouts[number]
        if framed:
            return read_framed(record, layout, self.link_root)
        return Values(record, None, self.link_root).read_all(layout)

    def records(self):
        return list(map(self.record, range(self.count)))

    def origins(self):
        if "origins" not in self.sections:
            return list(range(self.count))
        return list(struct.unpack(f"<{self.count}Q", self.sections["origins"]))

    def names(self):
        ends = struct.unpack(f"<{self.count}Q", self.sections["name-ends"])
        return [os.fsdecode(self.sections["names"][a:b]) for a, b in itertools.pairwise((0, *ends))]

    def columns(self):
        """Each column, by the keys that lead to its field."""
        paths, columns = [], {}
        for parent, key, tag, _, dtype, _, offset in self.schema:
            key = read_key(key) if isinstance(key, bytes) else key
            paths.append(() if parent is None else (*paths[parent], key))
            if offset is not None:
                dtype = {BOOL: "|b1", INT: "<i8", FLOAT: "<f8", SCALAR: dtype}.get(tag, "<u8")
                section = self.sections["columns"]
                columns[paths[-1]] = np.ndarray(self.count, dtype_of(dtype), section, offset)
        return columns
