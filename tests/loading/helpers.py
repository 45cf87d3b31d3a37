import io
import subprocess

import numpy as np
from PIL import Image

from dlstore import ImageFile
from tests.store.helpers import python_command


def labels_of(batches):
    return [label for batch in batches for label in batch[1].tolist()]


def run_python(code, *arguments, **options):
    command = python_command(code, *arguments)
    result = subprocess.run(command, capture_output=True, text=True, timeout=500, **options)
    assert result.returncode == 0, result.stderr
    return result


def outcomes(loader):
    """Each batch as a list, or the type of the exception in its place."""
    found, batches = [], iter(loader)
    while True:
        try:
            batch = next(batches)
        except StopIteration:
            return found
        except Exception as error:
            found.append(type(error))
        else:
            found.append(batch.tolist() if hasattr(batch, "tolist") else batch)


def png(broken=False):
    """A broken one has a sound header."""
    pixels = np.random.default_rng(0).integers(0, 256, (16, 16, 3), np.uint8)
    Image.fromarray(pixels).save(file := io.BytesIO(), "PNG")
    data = file.getvalue()
    return ImageFile(data[:200] + bytes(300) + data[500:] if broken else data)
