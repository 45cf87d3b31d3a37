"""Install what dlstore needs to build and run, and the named extras, but not dlstore itself.

The Makefile builds in place, so one environment can serve several checkouts.
"""

import subprocess
import sys
import tomllib
from collections.abc import Iterable, Iterator
from pathlib import Path

CONFIG = tomllib.loads((Path(__file__).parent.parent / "pyproject.toml").read_text())


def requirements_of(extras: Iterable[str]) -> Iterator[str]:
    for extra in extras:
        for requirement in CONFIG["project"]["optional-dependencies"][extra]:
            if requirement.startswith("dlstore["):
                yield from requirements_of(requirement.removeprefix("dlstore[")[:-1].split(","))
            else:
                yield requirement


if __name__ == "__main__":
    requirements = [
        *CONFIG["build-system"]["requires"],
        *CONFIG["project"]["dependencies"],
        *requirements_of(sys.argv[1:]),
    ]
    print(f"Installing into {sys.prefix}:", *requirements, flush=True)
    sys.exit(subprocess.call([sys.executable, "-m", "pip", "install", "--quiet", *requirements]))
