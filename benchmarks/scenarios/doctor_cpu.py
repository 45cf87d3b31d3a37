"""Jobs that waste CPU or workers: does `doctor` name the fault, and does its remedy work?"""

from benchmarks.harness import Bench
from benchmarks.scenarios._doctor import Run, provoke


def run(bench: Bench) -> None:
    job = Run("tiny_epochs")
    cured = job.but(options={"persistent": True})
    provoke(bench, "restarts", "worker-restarts", "again", job, cured)

    job = Run("numpy_products")
    cured = job.but(environment={"OPENBLAS_NUM_THREADS": "1"})
    provoke(bench, "openblas", "oversubscription", "the OpenBLAS pool", job, cured)
    if bench.quick:
        return

    job = Run("torch_filters", {"threads": 16})
    cured = job.but(options={"threads": 1})
    provoke(bench, "openmp", "oversubscription", "the OpenMP pool", job, cured)

    if bench.optional("cv2", "opencv-python-headless"):
        job = Run("opencv_filters", {"threads": 16})
        cured = job.but(options={"threads": 0})
        provoke(bench, "opencv", "oversubscription", "the OpenCV pool", job, cured)

    job = Run("busy_loop")
    cured = job.but(options={"augment_in_workers": True})
    provoke(bench, "busy-loop", "idle-workers", "main process", job, cured)

    job = Run("heavy_samples")
    provoke(bench, "heavy", "cpu-bound", "own code", job, job.but(options={"precomputed": True}))
    provoke(bench, "pinned", "cpu-bound", "pinned", job.but(options={"pinned": True}), job)
