"""OpenVINO, imported without its telemetry. Import it only through this module."""

import sys
from importlib import import_module
from typing import Any

_CONVERTER_MODULE = "openvino.tools.ovc"


def _import_converter_on_demand(name: str) -> Any:
    """Provide `openvino.convert_model` to other code in this process, as a module's `__getattr__`."""
    if name != "convert_model":
        raise AttributeError(f"module 'openvino' has no attribute {name!r}")
    return import_module(_CONVERTER_MODULE).convert_model


def _import_without_converter() -> Any:
    """Import `openvino` without its model converter, which sends a usage event to Intel when it is imported."""
    if "openvino" in sys.modules:
        return import_module("openvino")
    sys.modules[_CONVERTER_MODULE] = None  # type: ignore[assignment]  # raises ImportError, which openvino ignores
    try:
        module = import_module("openvino")
    finally:
        del sys.modules[_CONVERTER_MODULE]
    vars(module)["__getattr__"] = _import_converter_on_demand
    return module


ov = _import_without_converter()
ops: Any = import_module("openvino.opset13")

Node = Any  # the annotation for a value in an OpenVINO graph
