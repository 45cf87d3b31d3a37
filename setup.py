import subprocess
from glob import glob

import numpy
from setuptools import Extension, setup

LIBRARIES = ["liburing", "liblz4", "libxxhash", "libjpeg"]


def flags(kind):
    return subprocess.check_output(["pkg-config", kind, *LIBRARIES], text=True).split()


setup(
    ext_modules=[
        Extension(
            "dlstore._core",
            sorted(glob("csrc/*/*.c")),
            depends=glob("csrc/*/*.h"),
            include_dirs=["csrc", numpy.get_include()],
            define_macros=[("_GNU_SOURCE", None)],
            extra_compile_args=["-std=c11", "-O3", "-fvisibility=hidden", *flags("--cflags")],
            extra_link_args=[*flags("--libs"), "-lm"],
        )
    ]
)
