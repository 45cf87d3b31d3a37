"""The thread pools that numeric libraries start unasked, and how to limit each."""

import os
from collections.abc import Iterable, Mapping
from typing import NamedTuple


class Pool(NamedTuple):
    libraries: tuple[str, ...]  # parts of file names
    variable: str
    call: str | None = None


# Likeliest culprit first. OpenMP is last because PyTorch limits it in each worker.
POOLS = {
    "OpenCV": Pool(("cv2.", "libopencv_core"), "OPENCV_FOR_THREADS_NUM", "cv2.setNumThreads(0)"),
    "OpenBLAS": Pool(("openblas",), "OPENBLAS_NUM_THREADS"),
    "MKL": Pool(("libmkl_",), "MKL_NUM_THREADS"),
    "OpenMP": Pool(("libgomp", "libiomp", "libomp"), "OMP_NUM_THREADS", "torch.set_num_threads(1)"),
}


def pools_in_use(code: Iterable[str], environment: Mapping[str, str]) -> list[str]:
    """The pools that a process may be running, given the files whose code it has resident.

    A forked process starts with no code resident, so there these are the libraries it has called.
    A pool whose variable is 1 is left out, unless a call can overrule that.
    """
    names = " ".join(os.path.basename(path) for path in code)
    return [
        name
        for name, pool in POOLS.items()
        if any(library in names for library in pool.libraries)
        and (pool.call or environment.get(pool.variable) != "1")
    ]
