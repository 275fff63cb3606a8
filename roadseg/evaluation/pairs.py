"""Pairing of predictions with ground truth."""

import logging
import os
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from roadseg.common.atomic_write import describe_missing_path
from roadseg.common.source_names import get_display_name, is_remote
from roadseg.errors import InputError, UsageError
from roadseg.evaluation.in_memory import is_path, open_mask_object
from roadseg.graph.formats.parsers.files import STDIN_PATH
from roadseg.graph.formats.reader import get_vector_name, get_vector_suffix, is_vector_object
from roadseg.graph.network import RoadNetwork
from roadseg.inputs.pairing import FileIndex, get_scene_name, is_raster, list_data_files, split_output_suffix

if TYPE_CHECKING:
    from roadseg.raster.io.source import RasterSource

# `Any` stands for the raster and vector objects, whose libraries are slow to import or optional.
type InputArgument = str | Path | RoadNetwork | Any

_MAX_LOGGED_NAMES = 5

logger = logging.getLogger("roadseg")


@dataclass(frozen=True)
class InputSpec:
    """A prediction or ground truth that has not been opened: lines, a mask, or both."""

    name: str
    lines: InputArgument | None = None  # a path or URL as a string, or a vector object
    mask_source: str | RasterSource | None = None

    @classmethod
    def from_argument(cls, argument: InputArgument, object_name: str = "truth") -> InputSpec:
        """Classify `argument`. `object_name` names an object that has no file. Raises UsageError for other types."""
        if is_path(argument):
            path = os.fspath(argument)
            name = get_vector_name(path) if path == STDIN_PATH else get_scene_name(path)
            return cls(name, mask_source=path) if is_raster(path) else cls(name, lines=path)
        if is_vector_object(argument):
            return cls("network" if isinstance(argument, RoadNetwork) else object_name, lines=argument)
        source = open_mask_object(argument, object_name)
        return cls(get_scene_name(source.name), mask_source=source)

    @property
    def paths(self) -> list[str]:
        """The paths or URLs of the input, including the file of an open dataset."""
        sources = self.lines, getattr(self.mask_source, "path", self.mask_source)
        return [source for source in sources if isinstance(source, str)]

    @property
    def display_name(self) -> str:
        if isinstance(self.lines, str):
            return get_vector_name(self.lines)
        return self.name if self.mask_source is None else get_display_name(str(self.mask_source))


class InputPair(NamedTuple):
    name: str
    prediction: InputSpec | None  # None if the prediction is missing
    truth: InputSpec


class InputDirectory:
    """The predictions or the ground truth in a directory, looked up by name."""

    def __init__(self, path: InputArgument, *, contains_predictions: bool) -> None:
        self.path = Path(str(path))
        self._index = FileIndex(list_data_files(self.path), prefer_outputs=contains_predictions)
        self.inputs = _group_files(self._index)
        if not self.inputs:
            raise InputError(f"{path}: contains no masks or vector files; give the directory that contains them")

    def find_input(self, name: str) -> InputSpec | None:
        """Return the input that pairs with `name`, or None. Raises InputError if there are several."""
        matches = _group_files(self._index.find_matches(name))
        if len(matches) > 1:
            raise _create_ambiguity_error(matches, name)
        return matches[0] if matches else None

    def require_input(self, name: str) -> InputSpec:
        """Return the input that pairs with `name`. Raises InputError unless there is exactly one."""
        if match := self.find_input(name):
            return match
        raise InputError(f"{self.path}: contains no file that matches the name '{name}'; give the file, or rename it")


def is_directory(argument: InputArgument) -> bool:
    """Return True for a directory of inputs. A File Geodatabase is a single input."""
    if not is_path(argument):
        return False
    return os.path.isdir(argument) and get_vector_suffix(os.fspath(argument)) != ".gdb"  # noqa: PTH112 (a long URL)


def match_files(prediction: InputArgument, truth: InputArgument) -> list[InputPair]:
    """Return the pairs to score. A `truth` directory is matched by name; a single `truth` serves every prediction."""
    if all(is_path(argument) and os.fspath(argument) == STDIN_PATH for argument in (prediction, truth)):
        raise UsageError("only one input can be read from stdin; give a file for the other")
    if not is_directory(prediction):
        return [_match_single_prediction(InputSpec.from_argument(prediction, "prediction"), truth)]
    predictions = InputDirectory(prediction, contains_predictions=True)
    if is_directory(truth):
        return _match_directories(predictions, InputDirectory(truth, contains_predictions=False))
    shared_truth = InputSpec.from_argument(truth)
    # The lookup rejects two predictions that have the same name.
    return [InputPair(spec.name, predictions.find_input(spec.name), shared_truth) for spec in predictions.inputs]


def _match_single_prediction(prediction: InputSpec, truth: InputArgument) -> InputPair:
    for path in prediction.paths:
        if not (is_remote(path) or path.startswith("/vsi") or path == STDIN_PATH or os.path.lexists(path)):
            raise InputError(f"{path}: {describe_missing_path(path)}")
    if is_directory(truth):
        truth_spec = InputDirectory(truth, contains_predictions=False).require_input(prediction.name)
    else:
        truth_spec = InputSpec.from_argument(truth)
    return InputPair(prediction.name, prediction, truth_spec)


def _match_directories(predictions: InputDirectory, truths: InputDirectory) -> list[InputPair]:
    """Return one pair for each input of `truths`, and log the predictions that are in no pair."""
    pairs = [InputPair(truth.name, predictions.find_input(truth.name), truth) for truth in truths.inputs]
    # A missing prediction is keyed by name, so that duplicate ground truth is rejected in that case too.
    truths_by_prediction = defaultdict(list)
    for pair in pairs:
        truths_by_prediction[pair.prediction or pair.name].append(pair.truth)
    for key, matches in truths_by_prediction.items():
        if len(matches) > 1:
            raise _create_ambiguity_error(matches, key if isinstance(key, str) else key.name)
    if not any(pair.prediction for pair in pairs):
        raise InputError(
            f"{predictions.path}: no file name matches one in {truths.path} (for example, "
            f"'{predictions.inputs[0].name}' and '{pairs[0].name}'); name each prediction after its ground truth"
        )
    if unmatched_names := [spec.name for spec in predictions.inputs if spec not in truths_by_prediction]:
        names = ", ".join(unmatched_names[:_MAX_LOGGED_NAMES])
        if len(unmatched_names) > _MAX_LOGGED_NAMES:
            names += f" and {len(unmatched_names) - _MAX_LOGGED_NAMES} more"
        logger.warning("%s: has no ground truth for %s; skipped", truths.path, names)
    return pairs


def _create_ambiguity_error(matches: list[InputSpec], name: str) -> InputError:
    display_names = " and ".join(spec.display_name for spec in matches)
    return InputError(f"{display_names}: ambiguous pairing, each matches '{name}'; move or rename all but one")


def _group_files(paths: Iterable[Path]) -> list[InputSpec]:
    """Return one input per file, except that a scene's roads output and its mask output form one input.

    A probability output is used only if the scene has no mask output.
    """
    paths_by_scene: dict[str, dict[str | None, list[str]]] = defaultdict(lambda: defaultdict(list))
    for path in paths:
        name, output_suffix = split_output_suffix(path)
        paths_by_scene[name][output_suffix].append(str(path))
    inputs: list[InputSpec] = []
    for name, paths_by_suffix in paths_by_scene.items():
        inputs += map(InputSpec.from_argument, paths_by_suffix[None])
        roads_paths, mask_sources = (
            paths_by_suffix[".roads"],
            paths_by_suffix[".mask"] or paths_by_suffix[".probability"],
        )
        if len(roads_paths) == len(mask_sources) == 1:
            inputs.append(InputSpec(name, roads_paths[0], mask_sources[0]))
        else:
            inputs += map(InputSpec.from_argument, roads_paths + mask_sources)
    return inputs
