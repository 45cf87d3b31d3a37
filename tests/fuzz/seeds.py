"""Writes the first inputs of the fuzz targets: python -m tests.fuzz.seeds FOLDER"""

import itertools
import random
import struct
import sys
import tempfile
from pathlib import Path

from PIL import Image
from PIL.ExifTags import Base
from PIL.PngImagePlugin import PngInfo

import dlstore
from dlstore.dataset import reader_of
from tests.fuzz import stores
from tests.ops import png_files
from tests.ops.helpers import encode, noise, photo

#: For fuzz_image.c: turn upright, crop by area, and resize to so little that the decode is reduced.
_REDUCING = bytes([0, 1, 0, 1, 2, 0, 0, *(2, 0, 0, 0, 0, 0, 0), *(3, 30, 30, 0, 1, 0, 0)])


def store_seeds(files):
    for file, choices in itertools.product(files, (0, 9)):
        yield file[:92] + bytes([choices]) + file[93:]


def record_seeds(files, folder):
    """Each record from a store of its own, where it and its layout are whole sections."""
    path = Path(folder, "one.dls")
    records = [
        value
        for file in files
        for record in [reader_of(dlstore.ArenaDataset(file)).stored(-1, keep_links=True)]
        for value in (record, *(record.values() if isinstance(record, dict) else ()))
    ]
    records.append([(None,) * n if n < 8 else {n: None} for n in range(258)])
    for record, compression in itertools.product(records, (None, "lz4")):
        with dlstore.Writer(path, compression, overwrite=True) as writer:
            writer.add(record)
        file = path.read_bytes()
        sections = stores.sections(file)
        (form,) = struct.unpack_from("<Q", file, 80)
        start, size = sections["layouts"]
        layout, values = file[start + 4 : start + size], file[stores.PAGE :][: form % (1 << 47)]
        if len(values) < 8000:
            yield struct.pack("<BBH", 0, form >> 47 & 1, len(layout)) + layout + values
    start, size = sections["schema"]
    yield struct.pack("<BBH", 0, 1, 0) + file[start : start + size]


def image_seeds():
    choose = random.Random(0)
    options = itertools.product(("4:4:4", "4:2:2", "4:2:0"), (False, True), (10, 100), (0, 2))
    files = [
        stores.jpeg(19, 35, subsampling=s, optimize=o, quality=q, restart_marker_blocks=r)
        for s, o, q, r in options
    ]
    files += [stores.jpeg(20, 20, mode) for mode in ("L", "CMYK")]
    files += [stores.jpeg(24, 17, progressive=True), stores.jpeg(270, 260, noise=1, quality=5)]
    for kind, interlaced in itertools.product(png_files.KINDS, (False, True)):
        files.append(png_files.random_png(11, 13, *kind, interlaced, transparent=interlaced))
    files += [encode(photo(20, 24), "PNG"), encode(Image.new("RGB", (400, 300)), "PNG")]
    for image in (photo(19, 35), Image.fromarray(noise(18, 9, 4))):
        files += [encode(image, "WEBP", lossless=lossless) for lossless in (False, True)]
    for orientation, format in zip(range(1, 9), itertools.cycle(("JPEG", "PNG", "WEBP"))):
        exif = Image.Exif()
        exif.update({Base.Make: "a camera", Base.Orientation: orientation})
        files.append(encode(photo(19, 35), format, exif=exif))
        if orientation in (2, 7):
            yield _REDUCING.ljust(128, b"\0") + stores.jpeg(401, 397, noise=1, quality=5, exif=exif)
    xmp, text = b'<x tiff:Orientation="1"/>', PngInfo()
    text.add_itxt("XML:com.adobe.xmp", xmp)
    for format in ("JPEG", "PNG", "WEBP"):
        file = encode(photo(9, 7), format, xmp=xmp, pnginfo=text)
        yield _REDUCING.ljust(128, b"\0") + file
    for file in files:
        for _ in range(3):
            yield choose.randbytes(128) + file


def answer_seeds():
    dated = b"Date: Tue, 1 Dec 2026 10:00:00 GMT\r\nLast-Modified: Tue, 1 Dec 2026 09:00:00 GMT"
    refusal = b"<Code>AuthorizationHeaderMalformed</Code><Region>here</Region> SECRET"
    for status, headers, body in [
        (206, b'Content-Range: bytes 0-7/100\r\nETag: "a"\r\n' + dated, b"12345678"),
        (200, b"Content-Length: 4", b"1234"),
        (301, b"x-amz-bucket-region: there", b"<Code>PermanentRedirect</Code>"),
        (400, dated, refusal * 20),
        (503, b"Retry-After: 2", b"<Code>SlowDown</Code>"),
    ]:
        yield struct.pack("<HBBBB", status, 0, 7, 0, 99) + headers + b"\r\n\r\n" + body


def random_seeds(count, size):
    """For a target whose input is only choices."""
    choose = random.Random(0)
    return [choose.randbytes(size) for _ in range(count)]


def main(out):
    with tempfile.TemporaryDirectory() as folder:
        paths = stores.write_all(folder)
        seeds = {
            "store": store_seeds(path.read_bytes() for path in paths.values()),
            "record": record_seeds([paths[kind] for kind in paths if kind != "empty"], folder),
            "image": image_seeds(),
            "ops": random_seeds(2000, 130),
            "fields": random_seeds(1000, 90),
            "mix": random_seeds(200, 38),
            "ring": random_seeds(50, 16 * 20),
            "answer": answer_seeds(),
        }
        for target, inputs in seeds.items():
            Path(out, target).mkdir(parents=True, exist_ok=True)
            for number, data in enumerate(inputs):
                Path(out, target, f"seed-{number}").write_bytes(data)


if __name__ == "__main__":
    main(sys.argv[1])
