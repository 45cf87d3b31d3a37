import subprocess
import sys
import textwrap


def labels_of(batches):
    return [label for batch in batches for label in batch[1].tolist()]


def run_python(code, *arguments, **options):
    command = [sys.executable, "-c", textwrap.dedent(code), *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=120, **options)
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
