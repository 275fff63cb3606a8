"""The selective scan as an OpenVINO operation, which calls the Numba kernel."""

from typing import Any

from numpy import ndarray

from roadseg.model.inference.openvino.runtime import Node, ov
from roadseg.model.kernels.cpu_scan import allocate_chunk_states, create_job, run_forward_job
from roadseg.model.kernels.scan_orders import DIRECTIONS_BY_PATTERN, compute_token_order


class SelectiveScan(ov.Op):  # type: ignore[name-defined]
    """The scan of one image. The method names are OpenVINO's.

    `inputs` holds `x` and `gates`, each (1, height, width, channels). `parameters` holds `weight`, `bias`
    and `rate`. `roadseg.model.scan` has the equations.
    """

    def __init__(self, inputs: list[Node], parameters: list[ndarray], pattern: str) -> None:
        super().__init__(self, inputs)
        self._parameters, self._pattern = parameters, pattern

    def validate_and_infer_types(self) -> None:
        self.set_output_type(0, ov.Type.f32, self.get_input_partial_shape(0))

    def clone_with_new_inputs(self, inputs: list[Node]) -> "SelectiveScan":
        return SelectiveScan(inputs, self._parameters, self._pattern)

    def visit_attributes(self, visitor: Any) -> bool:
        return True

    def has_evaluate(self) -> bool:
        return True

    def evaluate(self, outputs: list[Any], inputs: list[Any]) -> bool:
        x, gates = (tensor.data for tensor in inputs)
        _, height, width, channel_count = x.shape
        outputs[0].shape = x.shape
        y = outputs[0].data.reshape(-1)
        y.fill(0)
        order = compute_token_order(self._pattern, height, width)
        chunk_states = allocate_chunk_states(1, order, channel_count)[0]
        arguments = [array.reshape(-1) for array in (x, gates, *self._parameters)]
        run_forward_job(create_job(arguments, order, chunk_states, (0, channel_count)), y)
        return True


def create_scan(inputs: list[Node], parameters: list[ndarray], pattern: str) -> SelectiveScan:
    """Return a `SelectiveScan`. Raises ValueError if the shapes do not match, because the kernel has no bounds checks.

    Raising in the constructor would leave a Python object whose C++ base is not initialized.
    """
    direction_count = len(DIRECTIONS_BY_PATTERN[pattern])
    channel_count, gate_count = (x.get_partial_shape()[3].get_length() for x in inputs)
    rank = parameters[0].shape[1]
    expected_shapes = [(direction_count, rank, channel_count), *[(direction_count, channel_count)] * 2]
    if [array.shape for array in parameters] != expected_shapes or gate_count != direction_count * (rank + 2):
        raise ValueError(f"scan parameters do not have the shapes {expected_shapes}")
    return SelectiveScan(inputs, parameters, pattern)
