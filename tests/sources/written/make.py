"""Writes the files in this folder with megatron-core 0.16.1 and mosaicml-streaming 0.13.0.

    pip install megatron-core mosaicml-streaming
    python tests/sources/written/make.py

The tests import it for what the files should hold, and need neither library.
"""

import shutil
from decimal import Decimal
from pathlib import Path

import numpy as np
from PIL import Image

HERE = Path(__file__).parent
#: Each document's sequences.
DOCUMENTS = [[[1, 2, 3], [65_000, 5]], [[6]], [], [[7, 8], [], [9, 10, 11, 12]]]
COMPRESSIONS = ["br", "bz2", "gz:5", "snappy", "zstd:7"]
SCALARS = [f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)]
SCALARS += ["float16", "float32", "float64"]


def picture(shade):
    return Image.new("RGB", (4, 3), (shade, 0, 200))


def every_encoding(n):
    """A sample, with each column named after its encoding."""
    return {
        "bytes": b"\0\xff" * n,
        "str": "é" * n,
        "int": -n,
        "ndarray": np.arange(600, dtype=np.float16).reshape(2, 300) if n else np.int8([-1]),
        "ndarray:uint16": np.arange(n + 1, dtype=np.uint16),
        "ndarray:int32:2,2": np.full((2, 2), n, np.int32),
        "str_int": 10**30 + n,
        "str_float": n + 0.1,
        "str_decimal": Decimal("1.10"),
        "json": {"ids": [n, None]},
        "pkl": {n},
        **{name: np.dtype(name).type(n + 7) for name in SCALARS},
        **{name: picture(n) for name in ("pil", "jpeg", "png")},
        **{f"list[{name}]": [picture(n), picture(9)] for name in ("pil", "jpeg", "png")},
    }


def text(n):
    """As LLM Foundry has written tokens, both as bytes and as an array."""
    tokens = np.arange(n, 2 * n + 1)
    return {"id": n, "raw": tokens.tobytes(), "tokens": tokens.astype(np.int32)}


def write_megatron(folder):
    import torch
    from megatron.core.datasets.indexed_dataset import IndexedDatasetBuilder

    def write(name, dtype, multimodal=False, ends_documents=True):
        builder = IndexedDatasetBuilder(f"{folder / name}.bin", dtype, multimodal)
        for document in DOCUMENTS:
            for mode, sequence in enumerate(document):
                builder.add_item(torch.tensor(sequence, dtype=torch.int64), mode)
            if ends_documents:
                builder.end_document()
        builder.finalize(f"{folder / name}.idx")

    folder.mkdir()
    write("a_text_document", np.uint16)
    write("wide_text_document", np.int32)
    write("multimodal", np.int32, multimodal=True)
    write("unended", np.uint16, ends_documents=False)


def write_mds(folder):
    from streaming import MDSWriter
    from streaming.base.format.mds.encodings import mds_encode
    from streaming.base.util import merge_index

    def write(name, columns, samples, **options):
        with MDSWriter(out=str(folder / name), columns=columns, **options) as writer:
            for sample in samples:
                writer.write(sample)

    jpegs = {"jpeg_array": [mds_encode("jpeg", picture(n)) for n in (1, 2)]}
    samples = [every_encoding(n) | jpegs for n in range(2)]
    write("encodings", {name: name for name in samples[0]}, samples, compression="gz")
    columns = {"id": "int", "raw": "bytes", "tokens": "ndarray:int32"}
    for compression in COMPRESSIONS:
        name = compression.partition(":")[0]
        write(name, columns, map(text, range(4)), compression=compression)
    write("nested/0", columns, map(text, range(8)), size_limit=500, hashes=["sha1", "xxh64"])
    write("nested/1", columns, map(text, range(8, 10)))
    merge_index(str(folder / "nested"), keep_local=True)


if __name__ == "__main__":
    for name, write in [("megatron", write_megatron), ("mds", write_mds)]:
        shutil.rmtree(HERE / name, ignore_errors=True)
        write(HERE / name)
