"""Install what dlstore needs, but not dlstore itself.

The Makefile builds in place, so one environment can serve several checkouts.
"""

import argparse
import re
import subprocess
import sys
import tomllib
from collections.abc import Iterable, Iterator
from pathlib import Path

CONFIG = tomllib.loads((Path(__file__).parent.parent / "pyproject.toml").read_text())
GROUPS = {**CONFIG["project"]["optional-dependencies"], **CONFIG["dependency-groups"]}


def requirements_of(groups: Iterable[str]) -> Iterator[str]:
    for group in groups:
        for requirement in GROUPS[group]:
            if requirement.startswith("dlstore["):
                yield from requirements_of(requirement.removeprefix("dlstore[")[:-1].split(","))
            else:
                yield requirement


def oldest(requirement: str) -> str:
    return f"{requirement.replace('>=', '==')}.*" if ">=" in requirement else requirement


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", help="extras and dependency groups to add")
    parser.add_argument(
        "--oldest",
        action="store_true",
        help="hold the dependencies at their lower bounds, which can run dlstore but not build it",
    )
    parser.add_argument("--without", nargs="*", default=[], help="packages to leave out")
    args = parser.parse_args()
    needed = CONFIG["project"]["dependencies"]
    needed = map(oldest, needed) if args.oldest else CONFIG["build-system"]["requires"] + needed
    requirements = [*needed, *requirements_of(args.groups)]
    requirements = [
        each for each in requirements if re.split(r"[^\w.-]", each)[0] not in args.without
    ]
    print(f"Installing into {sys.prefix}:", *requirements, flush=True)
    # Most modules are never imported, and Python compiles the others when they are.
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-compile"]
    return subprocess.call([*pip, *requirements])


if __name__ == "__main__":
    sys.exit(main())
