"""Builds the C extension. The package's metadata is in pyproject.toml.

DLSTORE_RELEASE=1                   strips it, and refuses to build without the fast JPEG decoder
DLSTORE_WERROR=1                    makes compiler warnings errors
DLSTORE_SANITIZE=address,undefined  builds with those sanitizers
DLSTORE_COVERAGE=1                  counts branches, for gcov
PKG_CONFIG=/usr/bin/pkg-config      chooses the program that finds the libraries
"""

import hashlib
import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from glob import glob
from pathlib import Path

import numpy
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

INSTALLERS = ("apt-get install", "dnf install", "pacman -S")
TOOLS = {
    "a C compiler": ("build-essential", "gcc", "base-devel"),
    "Python's headers": ("python3-dev", "python3-devel", "python"),
    "pkg-config": ("pkg-config", "pkgconf-pkg-config", "pkgconf"),
}
LIBRARIES = {
    "liburing": ("liburing-dev", "liburing-devel", "liburing"),
    "liblz4": ("liblz4-dev", "lz4-devel", "lz4"),
    "libxxhash": ("libxxhash-dev", "xxhash-devel", "xxhash"),
    "libjpeg": ("libjpeg-dev", "libjpeg-turbo-devel", "libjpeg-turbo"),
    "libisal": ("libisal-dev", "isa-l-devel", "isa-l"),
    "libwebp": ("libwebp-dev", "libwebp-devel", "libwebp"),
    "libcurl": ("libcurl4-openssl-dev", "libcurl-devel", "curl"),
}
# A header, and what other releases lack. Such a build could link, and go wrong only in use.
FEATURES = {
    "liburing 2.1 or later": ("liburing.h", "io_uring_register_iowq_max_workers"),
    "xxHash 0.8 or later": ("xxhash.h", "char[XXH_VERSION_NUMBER >= 800 ? 1 : -1]"),
    "libcurl 7.62 or later": ("curl/curl.h", "curl_url_get"),
    "libjpeg-turbo as its libjpeg": ("jpeglib.h", "jpeg_crop_scanline"),
}
CURL_LINK = "csrc/python/curl_link.c"
PKG_CONFIG = os.environ.get("PKG_CONFIG", "pkg-config")
IS_CONDA = Path(sys.base_prefix, "conda-meta").is_dir()
IS_RELEASE = os.environ.get("DLSTORE_RELEASE") == "1"


def check_installed(compiler: str, include_dirs: list[str]) -> None:
    """Names all that is missing at once, so that one command mends it."""
    has_pkg_config = shutil.which(PKG_CONFIG)
    is_installed = {
        "a C compiler": shutil.which(compiler),
        "Python's headers": any(Path(folder, "Python.h").is_file() for folder in include_dirs),
        "pkg-config": has_pkg_config,
    }
    for name in LIBRARIES:
        probe = [PKG_CONFIG, "--exists", name]
        is_installed[name] = has_pkg_config and subprocess.call(probe) == 0
    missing = {name: row for name, row in (TOOLS | LIBRARIES).items() if not is_installed[name]}
    if missing:
        commands = "".join(
            f"\n    sudo {installer} {' '.join(packages)}"
            for installer, *packages in zip(INSTALLERS, *missing.values(), strict=True)
        )
        commands += other_libraries_remedy()
        sys.exit(f"dlstore needs {', '.join(missing)} to build. Run one of:{commands}")


def library_flags(kind: str, names: Iterable[str] = LIBRARIES) -> list[str]:
    return shlex.split(subprocess.check_output([PKG_CONFIG, kind, *names], text=True))


def compile_errors(compiler: list[str], headers: list[str], name: str) -> str:
    """What the compiler objects to in a use of `name`, if anything."""
    includes = "".join(f"#include <{header}>\n" for header in ["stdio.h", *headers])
    command = [*compiler, "-fsyntax-only", "-D_GNU_SOURCE", "-x", "c", "-"]
    program = f"{includes}__typeof__({name}) *probe;\n"
    result = subprocess.run(command, input=program, capture_output=True, text=True)
    return result.stderr if result.returncode else ""


def check_features(compiler: list[str]) -> None:
    for need, (header, name) in FEATURES.items():
        if errors := compile_errors(compiler, [header], name):
            sys.exit(f"{errors}dlstore needs {need} to build.{other_libraries_remedy()}")
    if platform.machine() == "x86_64" and compile_errors(
        compiler, ["jpeglib.h", "jpegint.h"], "struct jpeg_entropy_decoder"
    ):
        problem = "libjpeg-turbo's jpegint.h is not installed, so JPEG crops would be slower"
        if IS_RELEASE:
            sys.exit(f"{problem}. Put that release's copy of it on the include path.")
        print(f"warning: {problem}", file=sys.stderr)


def other_libraries_remedy() -> str:
    if not IS_CONDA or not (found := shutil.which(PKG_CONFIG) or "").startswith(sys.base_prefix):
        return ""
    return (
        f"\n{found} looks in this environment. To build with the system's libraries, run:"
        "\n    PKG_CONFIG=/usr/bin/pkg-config pip install ."
    )


def without_environment(command: list[str]) -> list[str]:
    """conda's Python puts its environment's libraries before those that pkg-config finds."""
    prefix = re.escape(sys.base_prefix)
    own = rf" (-isystem |-I){prefix}/include(?= |$)| -L{prefix}/lib(?= |$)"
    return shlex.split(re.sub(own, "", shlex.join(command)))


def switched_flags() -> list[str]:
    flags = ["-g0"] if IS_RELEASE else []
    if os.environ.get("DLSTORE_WERROR") == "1":
        flags += ["-Werror"]
    if sanitizers := os.environ.get("DLSTORE_SANITIZE"):
        flags += [f"-fsanitize={sanitizers}", "-fno-sanitize-recover=all"]
        flags += ["-O1", "-g", "-fno-omit-frame-pointer", "-fno-wrapv", "-UNDEBUG"]
    if os.environ.get("DLSTORE_COVERAGE") == "1":
        flags += ["-O0", "--coverage", "-fprofile-update=atomic"]
    return flags


def is_current(object_file: Path) -> bool:
    """Whether an object is newer than all that the compiler read to make it."""
    try:
        inputs = object_file.with_suffix(".d").read_text().replace("\\\n", " ").partition(": ")[2]
        newest = max(os.stat(path).st_mtime_ns for path in shlex.split(inputs))
        return object_file.stat().st_mtime_ns > newest
    except (OSError, ValueError):
        return False


class IncrementalBuild(build_ext):
    """Compiles on all cores, and only what has changed."""

    def build_extensions(self) -> None:
        if IS_CONDA:
            for tool in ("compiler_so", "linker_so"):
                setattr(self.compiler, tool, without_environment(getattr(self.compiler, tool)))
            folders = self.compiler.library_dirs
            folders[:] = [each for each in folders if Path(each) != Path(sys.base_prefix, "lib")]
        check_installed(self.compiler.compiler_so[0], self.compiler.include_dirs)
        check_features([*self.compiler.compiler_so, *library_flags("--cflags")])
        for extension in self.extensions:
            is_link = extension.sources == [CURL_LINK]
            linked = [name for name in LIBRARIES if (name == "libcurl") == is_link]
            extension.extra_compile_args += [*library_flags("--cflags"), *switched_flags()]
            extension.extra_link_args += [*library_flags("--libs", linked), *switched_flags()]
            extension.extra_link_args += ["-s"] if IS_RELEASE else []
        compile_serially = self.compiler.compile

        def compile_changed(sources: list[str], output_dir: str, **options: object) -> list[str]:
            # A folder per set of flags, so that switching them never mixes objects.
            settings = repr((self.compiler.compiler_so, {**options, "depends": None}))
            folder = Path(output_dir, hashlib.sha256(settings.encode()).hexdigest()[:12])

            def compile_one(source: str) -> str:
                (object_file,) = self.compiler.object_filenames([source], output_dir=str(folder))
                if not is_current(Path(object_file)):
                    Path(object_file).parent.mkdir(parents=True, exist_ok=True)
                    compile_serially([source], output_dir=str(folder), **options)
                return object_file

            with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
                return list(pool.map(compile_one, sources))

        self.compiler.compile = compile_changed
        self.compiler.force = self.force = True  # always link: the flags may have changed
        super().build_extensions()


setup(
    cmdclass={"build_ext": IncrementalBuild},
    ext_modules=[
        Extension(
            "dlstore._core",
            sorted(set(glob("csrc/*/*.c")) - {CURL_LINK}),
            include_dirs=["csrc", numpy.get_include()],
            define_macros=[("_GNU_SOURCE", None)],
            extra_compile_args=[
                *("-std=c11", "-O3", "-Wall", "-Wextra", "-MMD", "-pthread"),
                *("-fvisibility=hidden", "-fno-plt"),
                "-ffp-contract=off",  # vector and portable code must round alike
            ],
            extra_link_args=["-pthread", "-Wl,--as-needed", "-lm", "-ldl"],
        ),
        Extension("dlstore._curl", [CURL_LINK], extra_compile_args=["-MMD"]),
    ],
)
