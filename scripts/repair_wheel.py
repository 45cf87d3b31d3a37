"""Bundle a wheel's libraries with auditwheel, and add the notices that their licences require.

The notices come from the dpkg or rpm packages that the libraries came from. Further options go to
`auditwheel repair`.
"""

import argparse
import platform
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

# What dlstore links to. Whatever these need in turn is bundled too, and libcurl needs many.
LINKED = ("libcurl", "libisal", "libjpeg", "liblz4", "liburing", "libwebp")
# It is compiled in from its header, so it needs a notice although no file of it is bundled.
COMPILED_IN = "libxxhash"
NOTICE_NAME = re.compile(r"(LICEN[CS]E|COPYING|COPYRIGHT|NOTICE).*|README\.ijg")
# Debian keeps the long licences in one place, and its notices only point there.
COMMON_LICENCE = re.compile(r"/usr/share/common-licenses/[\w.+-]*\w")
# The wording that libjpeg's licence prescribes for a binary.
ACKNOWLEDGEMENT = "This software is based in part on the work of the Independent JPEG Group."


def output_of(*command: str | Path) -> str:
    result = subprocess.run(command, stdout=subprocess.PIPE, text=True)
    if result.returncode:
        sys.exit(f"This failed: {' '.join(map(str, command))}")
    return result.stdout.strip()


def file_of(library: str) -> Path:
    return Path(output_of("pkg-config", "--variable=libdir", library), f"{library}.so").resolve()


def bundled_files(unpacked: Path) -> list[Path]:
    """The system's files that auditwheel has copied, under names with a hash in them."""
    linked = [file_of(library) for library in LINKED]
    needed = re.findall(r"=> (/\S+)", output_of("ldd", *linked))
    known = {file.name: file for file in (*linked, *(Path(path).resolve() for path in needed))}
    names = [re.sub(r"-[0-9a-f]{8}\.", ".", file.name) for file in unpacked.glob("*.libs/*")]
    if strangers := set(names) - known.keys():
        sys.exit(f"{min(strangers)} was bundled without a notice. Add it to LINKED in {__file__}")
    return sorted(known[name] for name in names)


def package_of(file: Path) -> tuple[str, list[Path]]:
    """The name and version of a library's system package, and its notices."""
    if shutil.which("dpkg-query"):
        # dpkg may know it as /lib/... or as /usr/lib/...
        pattern = f"*{str(file).removeprefix('/usr')}"
        owner = output_of("dpkg-query", "--search", pattern).partition(": ")[0]
        package = output_of("dpkg-query", "--show", "--showformat=${Package} ${Version}", owner)
        notice = Path("/usr/share/doc", package.split()[0], "copyright")
        named = (
            COMMON_LICENCE.findall(notice.read_text(errors="replace")) if notice.exists() else []
        )
        return package, [notice, *filter(Path.is_file, map(Path, sorted(set(named))))]
    if shutil.which("rpm"):
        package = output_of("rpm", "-qf", "--queryformat=%{NAME} %{VERSION}-%{RELEASE}", file)
        # The notice may be in another package of the same source.
        source = output_of("rpm", "-qf", "--queryformat=%{SOURCERPM}", file)
        rows = output_of("rpm", "-qa", "--queryformat=%{SOURCERPM} %{NAME}\n").splitlines()
        family = [row.split()[1] for row in rows if row.split()[0] == source]
        files = filter(Path.is_file, map(Path, output_of("rpm", "-ql", *family).splitlines()))
        return package, [path for path in files if NOTICE_NAME.fullmatch(path.name)]
    sys.exit(f"Finding the licence of {file} takes dpkg or rpm, and this system has neither.")


def collect_notices(libraries: list[Path]) -> dict[str, bytes]:
    """The content of each file that goes into the wheel's folder of licences."""
    notices = {}
    summary = (
        "This wheel holds code of these packages. Their notices are in the folders here, and\n"
        f"their source is with the packages of {platform.freedesktop_os_release()['PRETTY_NAME']}."
        "\n\n"
    )
    for library in libraries:
        name = re.sub(r"(-[\d.]+)?\.so.*", "", library.name)
        package, files = package_of(library)
        missing = [str(file) for file in files if not file.is_file()]
        if missing or not files:
            sys.exit(
                f"{name} cannot be bundled without its licence, and {package} has not installed "
                f"{', '.join(missing) or 'one'}. Reinstall it with its documentation."
            )
        for file in files:
            folder = "common-licenses" if COMMON_LICENCE.match(str(file)) else name
            notices[f"bundled/{folder}/{file.name}"] = file.read_bytes()
        summary += f"{name}: {package}\n"
    return {"bundled/NOTICE": f"{summary}\n{ACKNOWLEDGEMENT}\n".encode(), **notices}


def add_notices(unpacked: Path) -> None:
    notices = collect_notices([*bundled_files(unpacked), file_of(COMPILED_IN)])
    (info,) = unpacked.glob("*.dist-info")
    for name, content in notices.items():
        (info / "licenses" / name).parent.mkdir(parents=True, exist_ok=True)
        (info / "licenses" / name).write_bytes(content)
    headers, _, description = (info / "METADATA").read_bytes().partition(b"\n\n")
    listed = "".join(f"\nLicense-File: {name}" for name in notices).encode()
    (info / "METADATA").write_bytes(headers + listed + b"\n\n" + description)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("wheel", type=Path)
    parser.add_argument("destination", type=Path, help="the folder for the result")
    args, options = parser.parse_known_args()
    args.destination.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        output_of("auditwheel", "repair", *options, "--wheel-dir", scratch, args.wheel)
        (repaired,) = Path(scratch).glob("*.whl")
        output_of(sys.executable, "-m", "wheel", "unpack", "--dest", scratch, repaired)
        (unpacked,) = filter(Path.is_dir, Path(scratch).iterdir())
        add_notices(unpacked)
        output_of(sys.executable, "-m", "wheel", "pack", "--dest-dir", args.destination, unpacked)
    print("Built", args.destination / repaired.name)


if __name__ == "__main__":
    main()
