"""Checks that an installed wheel runs on its own libraries, and carries their notices."""

import ctypes
import re
from importlib.metadata import distribution
from importlib.util import find_spec
from pathlib import Path

import dlstore

installed = distribution("dlstore")
site = Path(installed.locate_file("")).resolve()
assert Path(dlstore.__file__).resolve().is_relative_to(site), dlstore.__file__

ctypes.CDLL(find_spec("dlstore._curl").origin)
mappings = [line.split(maxsplit=5) for line in Path("/proc/self/maps").read_text().splitlines()]
loaded = {Path(fields[5]) for fields in mappings if len(fields) == 6}
for library in ("libcurl", "libisal", "libjpeg", "liblz4", "liburing", "libwebp"):
    folders = {path.parent for path in loaded if path.name.startswith(library)}
    assert folders - {site / "pillow.libs"} == {site / "dlstore.libs"}, (library, folders)

notices = {
    name: installed.read_text(f"licenses/{name}")
    for name in installed.metadata.get_all("License-File")
}
assert "The dlstore authors" in notices["LICENSE"]
assert "Independent JPEG Group" in notices["bundled/NOTICE"]
bundled = {
    re.sub(r"(-\d+)?-[0-9a-f]{8}\..*", "", path.name) for path in site.glob("dlstore.libs/*")
}
assert {"libcurl", "libssl"} < bundled
for library in (*bundled, "libxxhash"):
    text = "".join(text for name, text in notices.items() if f"/{library}/" in name)
    assert "copyright" in text.lower(), library

print("The wheel runs on its own libraries, and has their notices.")
