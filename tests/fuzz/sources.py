"""A small, sound source for each parser, as the contents of its files."""

import gzip
import io
import json
import struct
import zipfile
from collections.abc import Callable
from datetime import datetime
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import tifffile

from tests.sources import reading
from tests.sources.reading import png, saved
from tests.sources.written.make import HERE


def as_json(value):
    return json.dumps(value, default=bytes.decode).encode()


def as_lines(values):
    return b"\n".join(map(as_json, values if isinstance(values, list) else [values]))


class Wrapped(NamedTuple):
    """What is changed before it is encoded: a document, or bytes under a checksum."""

    inside: Any
    encode: Callable[[Any], bytes] = as_json


class Sample(NamedTuple):
    #: By name. The first is the one to build from; a name that ends in "/" is a folder.
    files: dict[str, bytes | Wrapped | None]
    options: dict[str, Any] = {}  # noqa: RUF012


def parquet(table, **options):
    return saved(lambda file: pq.write_table(table, file, compression="none", **options))


def feather(table):
    return saved(lambda file: pa.feather.write_feather(table, file, "uncompressed"))


def described(key, document, columns):
    return Wrapped(document, lambda it: parquet(pa.table(columns, metadata={key: as_json(it)})))


def tar(members):
    return reading.tar(*members.items())


def with_tar_checksums(data):
    file = bytearray(data)
    for at in range(0, len(file) - 511, 512):
        if file[at + 257 : at + 262] == b"ustar":
            file[at + 148 : at + 156] = b" " * 8
            file[at + 148 : at + 155] = b"%06o\0" % sum(file[at : at + 512])
    return bytes(file)


def zipped(members):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for name, data in members.items():
            archive.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED)
    return file.getvalue()


def logs():
    """Of tables with a Parquet file that is theirs and one that is not."""
    data = parquet(pa.table({"x": [1]}))
    files = {"./": None, "p=1/a.parquet": data, "p=1/b.parquet": parquet(pa.table({"y": [1]}))}
    fields = [{"name": name, "type": "long", "nullable": True, "metadata": {}} for name in "xp"]
    schema = json.dumps({"type": "struct", "fields": fields})
    about = {"id": "1", "format": {"provider": "parquet", "options": {}}, "configuration": {}}
    added = {"path": "p=1/a.parquet", "size": len(data), "modificationTime": 0, "dataChange": True}
    delta = [
        {"protocol": {"minReaderVersion": 1, "minWriterVersion": 2}},
        {"metaData": about | {"schemaString": schema, "partitionColumns": ["p"]}},
        {"add": added | {"partitionValues": {"p": "1"}}},
    ]
    return {
        name: Sample(files | {log: Wrapped(actions, as_lines)})
        for name, log, actions in [
            ("delta", f"_delta_log/{0:020}.json", delta),
            ("databricks", "p=1/_committed_1", [{"removed": ["b.parquet"]}]),
            ("spark", "_spark_metadata/0", [added]),
        ]
    }


def mds():
    folder = HERE / "mds" / "encodings"
    return {
        "./": None,
        "index.json": Wrapped(json.loads((folder / "index.json").read_bytes())),
        "shard.00000.mds": gzip.decompress((folder / "shard.00000.mds.gz").read_bytes()),
    }


def coco():
    thing = {"image_id": 7, "category_id": 1, "bbox": [0, 1, 2.5, 2], "iscrowd": 0, "area": 5}
    masks = [[[0, 0, 3, 0, 2, 2]], *({"size": [3, 4], "counts": c} for c in ([2, 4, 6], "246"))]
    things = [
        thing | {"id": n, "segmentation": m, "keypoints": [1, 2, 2]} for n, m in enumerate(masks)
    ]
    return {
        "images": [{"id": 7, "file_name": "7.png", "height": 3, "width": 4}],
        "annotations": things,
        "categories": [{"id": 1, "name": "person", "keypoints": ["nose"]}],
    }


def samples():
    rows = [{"id": n, "text": 'é "a"\n', "more": {"x": [1.5, None, True]}} for n in range(3)]
    lines = as_lines(rows)
    csv = b'id,name,score,day\n1,"a, ""b""",0.5,2020-01-02\n2,"c\nd",NA,2021-03-04\n3,e,-1e3,\n'
    report = "sep=;\r\n# Messwerte\r\n\r\nOrt;Höhe;Preis\r\nKöln;53;1.234,5\r\nUlm;478;7,25\r\n"
    array, fields = np.arange(12, dtype="<i2").reshape(3, 4), [("a", "<u2"), ("b", "<f4", 2)]
    npy, times = saved(np.save, array), [datetime(1500, 1, 2), None, datetime(2020, 3, 4)]
    table = pa.table({"at": times, "list": [[1], [], None], "row": rows})
    members = {"a.png": png(1), "a.cls": b"1", "a.json": as_json(rows[0]), "a.npy": npy}
    members |= {"b" * 101 + ".txt.gz": gzip.compress(b"text", mtime=0)}
    index = {"kind": "range", "name": "n", "start": 2, "stop": 8, "step": 2}
    features = {
        "label": {"_type": "ClassLabel", "names": ["a", "b"]},
        "image": {"_type": "Image", "mode": "L"},
        "grid": {"_type": "Array2D", "shape": [1, 2], "dtype": "int64"},
        "tags": {"_type": "Sequence", "feature": {"tag": {"_type": "ClassLabel", "names": ["c"]}}},
    }
    columns = {"label": [1], "image": [{"bytes": png(1), "path": "a.png"}], "grid": [[[1, 2]]]}
    columns |= {"tags": [{"tag": [0]}]}
    state = {"_data_files": [{"filename": "a.arrow"}], "_split": "train"}
    megatron = {s: (HERE / "megatron" / f"multimodal{s}").read_bytes() for s in (".idx", ".bin")}
    masks = {"format": "coco", "masks": True}
    bands = np.zeros((3, 4, 5), "u2")
    photos = {"cat/1.png": png(1), "dog/2.png": png(2)}
    return logs() | {
        "csv": Sample({"a.csv": csv}),
        "csv with a preamble": Sample({"a.csv": report.encode("cp1252")}),
        "tsv": Sample({"a.tsv.gz": Wrapped(csv.replace(b",", b"\t"), gzip.compress)}),
        "text": Sample({"a.txt": "één\r\ntwee\r\n\r\ndrie".encode("utf-16")}),
        "json": Sample({"a.json": as_json({"version": 1, "data": rows})}),
        "json lines": Sample({"a.jsonl": lines}),
        "gzip": Sample({"a.jsonl.gz": gzip.compress(lines, mtime=0)}),
        "npy": Sample({"a.npy": npy}),
        "npy header": Sample(
            {
                "a.npy": Wrapped(
                    str({"descr": fields, "fortran_order": False, "shape": (3,)}).encode(),
                    lambda text: npy[:8] + struct.pack("<H", len(text)) + text + bytes(30),
                )
            }
        ),
        "npz": Sample({"a.npz": saved(np.savez, x=array, y=array[:, 0])}),
        "idx": Sample(
            {
                "a-images-idx3-ubyte": struct.pack(">4I", 0x803, 2, 2, 2) + bytes(8),
                "a-labels-idx1-ubyte": struct.pack(">2I", 0x801, 2) + bytes(2),
            }
        ),
        "megatron": Sample({f"a{suffix}": data for suffix, data in megatron.items()}),
        "mds": Sample(mds()),
        "tar": Sample({"a.tar": Wrapped(tar(members), with_tar_checksums)}),
        "zip": Sample({"a.zip": zipped(photos)}),
        "tar of a folder": Sample({"a.tar": Wrapped(tar(photos), with_tar_checksums)}),
        "file names": Sample(
            {"a.csv": b"file,label\ncat/1.png,0\n./dog/2.png,1\n", **photos}, {"files": ["file"]}
        ),
        "coco": Sample({"a.json": Wrapped(coco()), "7.png": png(1)}),
        "coco text": Sample({"a.json": as_json(coco()), "7.png": png(1)}, masks),
        "coco masks": Sample({"a.json": Wrapped(coco()), "7.png": png(1)}, masks),
        "int96": Sample(
            {"a.parquet": parquet(table, use_deprecated_int96_timestamps=True, store_schema=False)}
        ),
        "arrow": Sample({"a.arrow": feather(table)}),
        "pandas": Sample(
            {"a.parquet": described("pandas", {"index_columns": [index]}, {"x": [1, 2, 3]})}
        ),
        "features": Sample(
            {"a.parquet": described("huggingface", {"info": {"features": features}}, columns)}
        ),
        "save_to_disk": Sample(
            {
                "./": None,
                "dataset_dict.json": Wrapped({"splits": ["train"]}),
                "train/state.json": Wrapped(state),
                "train/a.arrow": feather(table),
            }
        ),
        "zarr": Sample(
            {
                "a.zarr/": None,
                "a.zarr/.zarray": Wrapped(
                    {"zarr_format": 2, "chunks": [3, 4], "dtype": "<i2"}
                    | {"order": "C", "compressor": None, "filters": None, "fill_value": 0},
                    lambda it: as_json({"shape": [3, 4], **it} if type(it) is dict else it),
                ),
                "a.zarr/0.0": array.tobytes(),
            }
        ),
        "tiff": Sample(
            {"./": None, "a/1.tif": saved(tifffile.imwrite, bands, planarconfig="contig")}
        ),
    }
