"""Finding images and their labels in the directory layouts that docs/training.md lists."""

import logging
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from roadseg.common.atomic_write import describe_missing_path
from roadseg.errors import InputError
from roadseg.inputs.pairing import FileIndex, is_raster, list_data_files, split_output_suffix
from roadseg.training.data.set_config import CONFIG_NAME, SetConfig, read_set_config

_MAX_NESTING_DEPTH = 4  # of directories between DATA and a set; also ends cycles of symbolic links
_DIRECTORY_NAMES_BY_SPLIT = {"train": ("train", "training"), "val": ("val", "valid", "validation")}
_HELD_OUT_PATTERN = re.compile(r"(?<![a-z])(test|testing|val|valid|validation|eval|holdout)(?![a-z])", re.IGNORECASE)
# The names of an image directory and its sibling label directory, in order of precedence.
_IMAGE_AND_LABEL_DIRECTORY_NAMES = (
    ("images", "labels"),
    ("sat", "map"),  # Massachusetts Roads
    ("images", "masks"),
    ("images", "roads"),
    ("images", "annotations"),
)
_LAYOUT_DIRECTORY_NAMES = {name for names in _IMAGE_AND_LABEL_DIRECTORY_NAMES for name in names}
# Identifies directories of masks, such as train_labels, which would otherwise pass for imagery without labels.
_LABEL_DIRECTORY_PATTERN = re.compile(r"(?<![a-z])(masks?|labels?|annotations?|gt|truth)(?![a-z])", re.IGNORECASE)
# Identifies masks among images in one directory, such as DeepGlobe's NAME_mask.png next to NAME_sat.jpg.
_MASK_SUFFIX_PATTERN = re.compile(r"[._-](mask|labels?|gt|truth)$", re.IGNORECASE)

_logger = logging.getLogger("roadseg")


class LabelledImage(NamedTuple):
    image_path: Path
    label_path: Path | None  # None only for distillation


@dataclass(frozen=True)
class SetListing:
    """The files of one sample set, and the settings in its `dataset.toml`."""

    name: str
    pairs: list[LabelledImage]
    config: SetConfig


def _find_set_config(directory: Path) -> SetConfig:
    """Return the settings in the `dataset.toml` that is nearest to `directory`, or the defaults."""
    candidates = (parent / CONFIG_NAME for parent in (directory, directory.parent, _get_set_directory(directory)))
    return next((read_set_config(candidate) for candidate in candidates if candidate.is_file()), SetConfig())


def _is_label_file(path: Path) -> bool:
    return not is_raster(path) or bool(_MASK_SUFFIX_PATTERN.search(path.stem))


def _list_raster_files(directory: Path) -> list[Path]:
    return [path for path in list_data_files(directory) if is_raster(path)]


def _list_images_and_labels(directory: Path) -> tuple[list[Path], list[Path]]:
    """Return the image paths and the label paths that belong to `directory`, unpaired."""
    for images_name, labels_name in _IMAGE_AND_LABEL_DIRECTORY_NAMES:
        if (directory / images_name).is_dir() and (directory / labels_name).is_dir():
            return _list_raster_files(directory / images_name), list_data_files(directory / labels_name)
        if directory.parent.name == images_name:  # such as images/train, whose labels are in labels/train
            label_directory = directory.parent.with_name(labels_name) / directory.name
            if label_directory.is_dir():
                return _list_raster_files(directory), list_data_files(label_directory)
    paths = list_data_files(directory / "images" if (directory / "images").is_dir() else directory)
    image_paths = [
        path for path in paths if not _is_label_file(path) and split_output_suffix(path)[1] != ".probability"
    ]
    return image_paths, [path for path in paths if _is_label_file(path)]


def _match_labels(image_paths: list[Path], label_paths: list[Path], remedy: str | None) -> list[LabelledImage]:
    """Pair each image with one label file by name. If there is none, `remedy` ends the error; None accepts that."""
    label_index = FileIndex(label_paths)
    pairs = []
    for image_path in image_paths:
        matches = label_index.find_matches(image_path.stem)
        if not matches and remedy:
            raise InputError(f"{image_path}: has no mask or vector file with a matching name; {remedy}")
        if len(matches) > 1:
            raise InputError(f"{image_path}: matches both {matches[0].name} and {matches[1].name}; remove one of them")
        pairs.append(LabelledImage(image_path, matches[0] if matches else None))
    return pairs


def _find_split_directory(directory: Path, split: str) -> Path | None:
    """Return the subdirectory for `split`, such as `directory`/train or else `directory`/images/train."""
    children = (child for parent in (directory, directory / "images") for child in sorted(parent.glob("*/")))
    return next((child for child in children if child.name.lower() in _DIRECTORY_NAMES_BY_SPLIT[split]), None)


def _get_set_directory(split_directory: Path) -> Path:
    """Return SET for a `split_directory` such as SET/train or SET/images/train."""
    parent = split_directory.parent
    return parent.parent if parent.name == "images" else parent


def _build_listing(
    directory: Path, name: str, labels_path: Path | None, allow_unlabelled: bool, selected_images: Sequence[Path] = ()
) -> SetListing:
    """Return the set `name` with the `selected_images` of `directory`, or with all of its images if none are given."""
    is_image_directory = any(
        directory.name == images_name and (directory.parent / labels_name).is_dir()
        for images_name, labels_name in _IMAGE_AND_LABEL_DIRECTORY_NAMES
    )
    if is_image_directory:
        directory = directory.parent
    image_paths, label_paths = _list_images_and_labels(directory)
    image_paths = list(selected_images) or image_paths
    if labels_path:  # A mask given as --labels may be among the images.
        image_paths = [path for path in image_paths if path.resolve() != labels_path.resolve()]
    if not image_paths:
        raise InputError(
            f"{directory}: contains no imagery; pass a directory that contains images/ and labels/, or a .pack file"
        )

    if labels_path is None:
        pairs = _match_labels(image_paths, label_paths, None if allow_unlabelled else "add one, or pass --labels")
    elif labels_path.is_dir() and labels_path.suffix.lower() != ".gdb":  # A File Geodatabase is one label source.
        # The directory may also contain the images, which must not be matched with themselves.
        resolved_image_paths = {path.resolve() for path in image_paths}
        label_paths = [path for path in list_data_files(labels_path) if path.resolve() not in resolved_image_paths]
        pairs = _match_labels(image_paths, label_paths, None if allow_unlabelled else f"add one to {labels_path}")
    else:
        pairs = [LabelledImage(image_path, labels_path) for image_path in image_paths]
    return SetListing(name, pairs, _find_set_config(directory))


class _SetDirectory(NamedTuple):
    path: Path
    name: str
    split: str | None  # of the innermost split directory that contains it, if any


class _DirectoryWalker:
    """Finds the sets in a directory tree, and records in `skipped_paths` the directories that it leaves out."""

    def __init__(self, excluded_paths: Collection[Path], allow_unlabelled: bool) -> None:
        self._excluded_paths = {path.resolve() for path in excluded_paths}
        self._allow_unlabelled = allow_unlabelled
        self.skipped_paths: list[Path] = []

    def find_sets(self, directory: Path, name: str, split: str | None = None, depth: int = 0) -> list[_SetDirectory]:
        """Return `directory` as the set `name` if it contains images, and the sets in its subdirectories."""
        if depth > _MAX_NESTING_DEPTH:
            return []
        split_by_path = {
            path: key for key in _DIRECTORY_NAMES_BY_SPLIT if (path := _find_split_directory(directory, key))
        }
        has_images = bool(_list_images_and_labels(directory)[0])
        is_set = has_images and "train" not in split_by_path.values()
        if has_images and not is_set:
            self.skipped_paths.append(directory / "*")
        found = [_SetDirectory(directory, name, split)] if is_set else []
        for path, key in split_by_path.items():
            found += self.find_sets(path, name, key, depth + 1) or [_SetDirectory(path, name, key)]
        has_layout = has_images or bool(split_by_path)
        for child in sorted(directory.glob("[!.]*/")):
            is_layout_part = child in split_by_path or (has_layout and child.name in _LAYOUT_DIRECTORY_NAMES)
            if is_layout_part or child.resolve() in self._excluded_paths:
                continue
            skipped_count = len(self.skipped_paths)
            child_sets = [] if is_set else list(self._find_child_sets(child, split, depth + 1))
            if not child_sets:
                self.skipped_paths[skipped_count:] = [child]
            found += child_sets
        return found

    def _find_child_sets(self, child: Path, split: str | None, depth: int) -> Iterator[_SetDirectory]:
        """Yield the sets in `child`, a directory that was not named on the command line, that are safe to use."""
        has_splits = any(_find_split_directory(child, key) for key in _DIRECTORY_NAMES_BY_SPLIT)
        if _HELD_OUT_PATTERN.search(child.name) and not has_splits:
            return
        accepts_unlabelled = self._allow_unlabelled and not _LABEL_DIRECTORY_PATTERN.search(child.name)
        for found in self.find_sets(child, child.name, split, depth):
            # A split directory is used even without labels, so that they are reported as missing.
            if accepts_unlabelled or found.path != child or _list_images_and_labels(child)[1]:
                yield found


def _discover_directory_sets(
    directory: Path,
    split: str,
    labels_path: Path | None,
    walker: _DirectoryWalker,
    require_split_directory: bool,
    allow_unlabelled: bool,
) -> list[SetListing]:
    """Return the sets in `directory`, which contains image and label files, split directories, or nested sets."""
    is_split_directory = directory.name in ("train", *_DIRECTORY_NAMES_BY_SPLIT["val"])
    name = directory.parent.name if is_split_directory else directory.stem
    if _find_split_directory(directory, split) and not is_split_directory:
        name = directory.name
    found_sets = walker.find_sets(directory, name)
    if require_split_directory:  # DeepGlobe's valid/ directory has no labels.
        selected = [
            set_directory
            for set_directory in found_sets
            if set_directory.split == split and (labels_path or _list_images_and_labels(set_directory.path)[1])
        ]
    else:
        selected = [set_directory for set_directory in found_sets if set_directory.split in (split, None)] or [
            _SetDirectory(directory, name, None)
        ]
    return [
        _build_listing(set_directory.path, set_directory.name, labels_path, allow_unlabelled)
        for set_directory in selected
    ]


def discover_sets(
    *paths: Path,
    split: str,
    labels_path: Path | None = None,
    require_split_directory: bool = False,
    allow_unlabelled: bool = False,
    excluded_paths: Sequence[Path] = (),
) -> list[SetListing]:
    """Return the sets at `paths` for `split`, which is "train" or "val".

    `paths` are directories or images; the images of one directory form one set. `labels_path` is one label file for
    all images, or a directory of label files. With `require_split_directory`, only labelled subdirectories named for
    `split` are returned. `allow_unlabelled` accepts images without a label file. `excluded_paths` are not nested sets.
    """
    listings = []
    images_by_directory = defaultdict(list)
    walker = _DirectoryWalker([*excluded_paths, *paths, *([labels_path] if labels_path else [])], allow_unlabelled)
    for path in map(Path.absolute, paths):
        if not path.exists():
            raise InputError(f"{path}: {describe_missing_path(path)}")
        if path.is_dir():
            listings += _discover_directory_sets(
                path, split, labels_path, walker, require_split_directory, allow_unlabelled
            )
        elif not require_split_directory:
            images_by_directory[path.parent].append(path)
    for directory, image_paths in images_by_directory.items():
        name = directory.name if len(image_paths) > 1 else image_paths[0].stem
        listings.append(_build_listing(directory, name, labels_path, allow_unlabelled, image_paths))
    if not require_split_directory:
        for path in walker.skipped_paths:
            _logger.info(
                "%s: skipped because it has no labelled imagery, is named like held-out data or is inside a set", path
            )
    return listings
