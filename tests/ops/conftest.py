import pytest


@pytest.fixture(params=["best", "portable"])
def kernels(request, monkeypatch):
    """Runs a test with the vector code and without."""
    monkeypatch.setenv("DLSTORE_SIMD", request.param)
