"""Pairing of files by name: predictions with ground truth for `evaluate`, and images with labels for `train`."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

from roadseg.common.source_names import RASTER_SUFFIXES, get_display_name, get_stem
from roadseg.graph.formats.reader import VECTOR_SUFFIXES, get_vector_suffix
from roadseg.inputs.listing import list_visible_paths

OUTPUT_SUFFIXES = (".roads", ".mask", ".probability")
_REPORT_SUFFIXES = (".preview", ".scores", ".matches", ".log")
# SN3_roads_train_AOI_2_Vegas_PS-RGB_img99, spacenetroads_AOI_2_Vegas_img99, SN5_roads_train_AOI_7_Moscow_MS_chip0
_SPACENET_PATTERN = re.compile(r"aoi_(\d+)_.*?((?:img|chip)\d+)")
_ROLE_SUFFIX_PATTERN = re.compile(
    r"(?<=.)([._-](sat|image|mask|gt|truth|labels?|pred|prediction|proposal|roads|probability))+$"
)


class FileIndex:
    """Labels or predictions, indexed by pairing key.

    If roadseg outputs and other files have the same key, the other files are kept, because labels take precedence over
    predictions. With `prefer_outputs` the outputs are kept, because the other files are then imagery or ground truth.
    """

    def __init__(self, paths: Iterable[Path], *, prefer_outputs: bool = False) -> None:
        paths_by_key = defaultdict(list)
        for path in paths:
            paths_by_key[get_pairing_key(get_scene_name(path))].append(path)
        self._paths_by_key = {key: _select_preferred(group, prefer_outputs) for key, group in paths_by_key.items()}

    def __iter__(self) -> Iterator[Path]:
        return (path for group in self._paths_by_key.values() for path in group)

    def find_matches(self, name: str) -> list[Path]:
        """Return the files whose scene name is `name` or, if there are none, those with the pairing key of `name`."""
        group = self._paths_by_key.get(get_pairing_key(name), [])
        return [path for path in group if get_scene_name(path) == name] or list(group)


def get_pairing_key(name: str) -> str:
    """Return `name` case-folded, without role suffixes and SpaceNet prefixes: `104_sat` and `104_mask` give `104`."""
    name = unicodedata.normalize("NFC", name).casefold()
    if match := _SPACENET_PATTERN.search(name):
        name = f"aoi_{match[1]}_{match[2]}{name[match.end() :]}"
    return _ROLE_SUFFIX_PATTERN.sub("", name)


def split_output_suffix(path: str | Path) -> tuple[str, str | None]:
    """Split the stem of `path` into the scene name and one of OUTPUT_SUFFIXES, or None if it is not an output."""
    stem = get_stem(re.sub(r"\.(gz|bz2)$", "", str(path))).removesuffix(".osm")  # `.osm.pbf` is one extension
    output_suffix = next((suffix for suffix in OUTPUT_SUFFIXES if stem.endswith(suffix)), None)
    return stem.removesuffix(output_suffix or ""), output_suffix


def get_scene_name(path: str | Path) -> str:
    """Return the stem of `path` without its output suffix: `a.tif` and `a.roads.geojson` both give `a`."""
    return split_output_suffix(path)[0]


def is_raster(path: str | Path) -> bool:
    return Path(get_display_name(path)).suffix.lower() in RASTER_SUFFIXES


def list_data_files(directory: Path) -> list[Path]:
    """Return the rasters and vector files in `directory`, except hidden files, previews, score tables and logs."""
    return [
        path
        for path in list_visible_paths(directory)
        if (is_raster(path) or get_vector_suffix(path) in VECTOR_SUFFIXES) and not path.stem.endswith(_REPORT_SUFFIXES)
    ]


def _select_preferred(paths: list[Path], prefer_outputs: bool) -> list[Path]:
    """Return those of `paths`, which have one pairing key, that take precedence as described in FileIndex."""
    outputs = [path for path in paths if split_output_suffix(path)[1]]
    other_paths = [path for path in paths if path not in outputs]
    if not other_paths or (prefer_outputs and outputs):
        return outputs
    # DeepGlobe stores the image NAME_sat.jpg in the same directory as its label NAME_mask.png.
    labels = [path for path in other_paths if not (is_raster(path) and path.stem.lower().endswith("_sat"))]
    return labels or other_paths
