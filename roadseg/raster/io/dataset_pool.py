"""A process-wide pool of open rasterio datasets."""

import threading

from rasterio.io import DatasetReader

_MAX_IDLE_DATASETS = 64


class _DatasetPool:
    """A least-recently-used pool of idle open datasets. A mosaic may have more files than the open-file limit."""

    def __init__(self) -> None:
        self._lock = threading.RLock()  # re-entrant, because a finalizer may call `close_datasets` at any time
        self._idle_datasets: dict[DatasetReader, tuple[str, int | None]] = {}

    def acquire_dataset(self, source_id: str, overview_level: int | None) -> DatasetReader | None:
        """Remove and return a matching idle dataset, if there is one."""
        with self._lock:
            for dataset, key in reversed(self._idle_datasets.copy().items()):
                if key == (source_id, overview_level):
                    del self._idle_datasets[dataset]
                    return dataset
        return None

    def release_dataset(self, source_id: str, overview_level: int | None, dataset: DatasetReader) -> None:
        """Add `dataset` to the pool, and close the oldest datasets beyond _MAX_IDLE_DATASETS."""
        with self._lock:
            self._idle_datasets[dataset] = (source_id, overview_level)
            for oldest_dataset in list(self._idle_datasets)[:-_MAX_IDLE_DATASETS]:
                self._evict_dataset(oldest_dataset)

    def close_datasets(self, source_id: str) -> None:
        with self._lock:
            for dataset, (owner_id, _) in self._idle_datasets.copy().items():
                if owner_id == source_id:
                    self._evict_dataset(dataset)

    def _evict_dataset(self, dataset: DatasetReader) -> None:
        self._idle_datasets.pop(dataset, None)
        dataset.close()


dataset_pool = _DatasetPool()
