from tests.store.conftest import dataset_of

__all__ = ["dataset_of"]
