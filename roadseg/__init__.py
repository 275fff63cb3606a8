"""Extract a routable road network from georeferenced imagery.

A function with the name of a command is its Python equivalent. docs/python.md is the reference.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from roadseg.errors import InputError, OutputError, RoadsegError, UsageError

if TYPE_CHECKING:
    from roadseg.evaluation import evaluate
    from roadseg.graph.network import RoadNetwork
    from roadseg.graph.network_reader import read_network
    from roadseg.pipeline.api import predict, vectorize
    from roadseg.pipeline.vector_api import compare, conflate, convert
    from roadseg.pipeline.view import view

__all__ = [
    "InputError",
    "OutputError",
    "RoadNetwork",
    "RoadsegError",
    "UsageError",
    "compare",
    "conflate",
    "convert",
    "evaluate",
    "predict",
    "read_network",
    "vectorize",
    "view",
]

# A literal, because a checkout that is not installed has no package metadata.
__version__ = "0.1.0"

# Imported on first access, so that `roadseg.model` and `roadseg.training` load without geospatial libraries.
_MODULE_BY_EXPORT = {
    "RoadNetwork": "roadseg.graph.network",
    "compare": "roadseg.pipeline.vector_api",
    "conflate": "roadseg.pipeline.vector_api",
    "convert": "roadseg.pipeline.vector_api",
    "evaluate": "roadseg.evaluation",
    "predict": "roadseg.pipeline.api",
    "read_network": "roadseg.graph.network_reader",
    "vectorize": "roadseg.pipeline.api",
    "view": "roadseg.pipeline.view",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULE_BY_EXPORT:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_MODULE_BY_EXPORT[name]), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
