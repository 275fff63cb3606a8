"""Multi-threaded inference on tiles in OpenVINO."""

import threading
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from typing import Any

import numpy as np
from numpy import ndarray

from roadseg.model.inference.batching import BatchPredictor, average_augmentations, count_cpu_workers
from roadseg.model.inference.openvino.pathmamba import build_model
from roadseg.model.inference.openvino.runtime import ov
from roadseg.model.weights.metadata import WeightsMetadata

# A model compiled for one shape is 30% faster than one for any shape, but compiling takes as long as six full tiles.
# Scenes of several tiles have tiles of at least this size, so only small images of varied shapes share one model.
_MIN_STATIC_SIDE_PX = 352
_ANY_SHAPE = (-1, -1)
_MAX_COMPILED_MODELS = 8


class OpenVinoPredictor(BatchPredictor):
    """Runs the weights `arrays` on `core_count` CPU cores, one tile per worker. `tta` enables test-time augmentation.

    `precision` is "f32" or "bf16". The default is bf16 if the CPU supports it natively. The constructor raises the
    errors of `build_model`.
    """

    def __init__(
        self,
        arrays: Mapping[str, ndarray],
        metadata: WeightsMetadata,
        core_count: int,
        *,
        tta: bool = False,
        precision: str | None = None,
    ) -> None:
        worker_count = count_cpu_workers(core_count)
        super().__init__(ThreadPoolExecutor(worker_count, "roadseg-tile"), worker_count, batch_size=1)
        self._model, self._core, self.tta = build_model(arrays, metadata), ov.Core(), tta
        has_bfloat16 = "BF16" in self._core.get_property("CPU", "OPTIMIZATION_CAPABILITIES")
        self._settings = {
            "INFERENCE_PRECISION_HINT": precision or ("bf16" if has_bfloat16 else "f32"),
            "NUM_STREAMS": worker_count,
            "INFERENCE_NUM_THREADS": core_count,
            "ENABLE_HYPER_THREADING": True,
            "ENABLE_CPU_PINNING": False,  # several roadseg processes would be pinned to the same cores
        }
        self._compile_lock = threading.Lock()
        self._get_compiled_model = lru_cache(_MAX_COMPILED_MODELS)(self._compile_model)

    def _compile_model(self, shape: tuple[int, ...]) -> Any:
        model = self._model.clone()
        model.reshape([1, *shape, 3])
        return self._core.compile_model(model, "CPU", self._settings)

    def _run_model(self, batch: ndarray) -> ndarray:
        # The choice depends only on the shape, so that a tile's result does not depend on what ran before it.
        shape = batch.shape[1:3] if min(batch.shape[1:3]) >= _MIN_STATIC_SIDE_PX else _ANY_SHAPE
        with self._compile_lock:
            request = self._get_compiled_model(shape).create_infer_request()
        return request.infer([np.ascontiguousarray(batch)])[0]

    def _predict_batch(self, batch: ndarray) -> ndarray:
        return average_augmentations(self._run_model, batch, np) if self.tta else self._run_model(batch)
