from tests.store.conftest import dataset_of, disk_folder

__all__ = ["dataset_of", "disk_folder"]
