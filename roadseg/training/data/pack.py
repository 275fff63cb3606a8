"""Packs: samples in one compressed file, which can be read without the geospatial libraries.

A pack is a zip archive. `index.json` lists the samples of each set, and each sample has three members:

- `NAME.avif`: the stretched RGB image, with lossy compression.
- `NAME.png`: `valid_mask` stacked above `road_coverage`, lossless.
- `NAME.lines`: `segments`, transposed to (4, n) and delta-encoded as little-endian int16, in eighths of a pixel.
"""

import io
import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy import ndarray
from PIL import Image, ImageFile, PngImagePlugin, features

from roadseg.common.atomic_write import stage_output
from roadseg.common.progress import ProgressCallback
from roadseg.errors import InputError, RoadsegError
from roadseg.raster.imagery.stretch import Stretch
from roadseg.training.data.distance import MAX_DISTANCE_M, compute_distance_field
from roadseg.training.data.pack_index import SPLIT_KEYS, EntriesBySet, IndexEntry, PackIndex, require_valid
from roadseg.training.data.sample_cache import CachedSample, SampleCache
from roadseg.training.data.samples import MAX_SAMPLE_SIDE_PX, MAX_SEGMENT_LENGTH_PX, DataSplit, MapFunction, Sample

PACK_SUFFIX = ".pack"
_INDEX_NAME = "index.json"
_SEGMENT_UNITS_PER_PX = 8
# About 1 bit per pixel. At that rate, chroma subsampling or perceptual tuning erases faint roads.
_AVIF_OPTIONS: dict[str, Any] = {"quality": 38, "subsampling": "4:4:4", "advanced": {"tune": "ssim"}}

# Limits that bound the time and memory of decoding. No pack that `write_pack` writes comes near them.
_MAX_MEMBER_BYTES = 32 * 2**20
# The distance field visits a box around each line segment. Their total area may be this multiple of the sample's
# area, to which one box is added. That admits a segment per 16 square metres.
_MAX_SEGMENT_BOX_COVERAGE = 256
# Raised by zipfile, json, Pillow and the checks here. RuntimeError includes RecursionError and NotImplementedError.
_CORRUPTION_ERRORS = (
    OSError,
    EOFError,
    zipfile.BadZipFile,
    zlib.error,
    LookupError,
    ValueError,
    TypeError,
    AttributeError,
    RuntimeError,
    SyntaxError,
    OverflowError,
)


def require_avif_codec(pack_path: Path) -> None:
    """Raise RoadsegError if Pillow cannot encode and decode AVIF."""
    if "avif" not in features.get_supported_modules():
        raise RoadsegError(f"{pack_path}: packs require AVIF support in Pillow; install Pillow 11.3 or later")


def _encode_image(pixels: ndarray, image_format: str, **options: Any) -> bytes:
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, image_format, **options)
    return buffer.getvalue()


def _read_member(archive: zipfile.ZipFile, name: str) -> bytes:
    """Return the member `name`, without decompressing more than `_MAX_MEMBER_BYTES` whatever size it declares."""
    member = archive.getinfo(name)
    require_valid(member.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED), "unsupported compression")
    require_valid(member.file_size < _MAX_MEMBER_BYTES, f"{name!r} exceeds the limit of {_MAX_MEMBER_BYTES} bytes")
    with archive.open(member) as file:
        return file.read(_MAX_MEMBER_BYTES)


def _decode_image(image: ImageFile.ImageFile, mode: str, max_height_px: int) -> ndarray:
    """Return the pixels of `image`, whose header has been read, if that header is valid."""
    require_valid(image.mode == mode, f"an image has mode {image.mode}, expected {mode}")
    is_within_limit = image.width <= MAX_SAMPLE_SIDE_PX and image.height <= max_height_px
    require_valid(is_within_limit, f"a sample exceeds the limit of {MAX_SAMPLE_SIDE_PX} px per side")
    return np.asarray(image)


def _decode_segments(content: bytes, pixel_count: int, pixel_size_m: float) -> ndarray:
    deltas = np.frombuffer(content, "<i2").reshape(4, -1)
    segments = np.ascontiguousarray(deltas.cumsum(axis=1).T / _SEGMENT_UNITS_PER_PX)
    extents_px = np.abs(segments[:, 2:] - segments[:, :2])
    is_short = extents_px <= MAX_SEGMENT_LENGTH_PX + 1
    require_valid(is_short.all(), f"a line segment exceeds the limit of {MAX_SEGMENT_LENGTH_PX} px")
    margin_px = 2 * MAX_DISTANCE_M / pixel_size_m
    max_area_px = _MAX_SEGMENT_BOX_COVERAGE * (pixel_count + (MAX_SEGMENT_LENGTH_PX + margin_px) ** 2)
    require_valid((extents_px + margin_px).prod(axis=1).sum() <= max_area_px, "a sample has too many line segments")
    return segments


def _encode_sample(sample: Sample) -> dict[str, bytes]:
    """Return the content of each archive member of `sample`, keyed by suffix."""
    return {
        # The stretch is applied first, because compression would erase the detail of a dark or hazy image.
        ".avif": _encode_image(sample.stretch.apply(sample.pixels), "avif", max_threads=1, **_AVIF_OPTIONS),
        ".png": _encode_image(np.vstack([sample.valid_mask, sample.road_coverage]), "png"),
        ".lines": np.diff(np.rint(sample.segments.T * _SEGMENT_UNITS_PER_PX), prepend=0).astype("<i2").tobytes(),
    }


def _invert_stretch(rgb: ndarray, stretch: Stretch, is_8_bit: bool) -> ndarray:
    """Map uint8 `rgb` back to the source's value range and band count, as uint8 if `is_8_bit`, else as float32."""
    fractions = np.linspace(0, 1, 256)[:, None] ** (1 / stretch.gamma)
    lookup_tables = fractions * np.subtract(stretch.high, stretch.low) + stretch.low  # (256, bands)
    lookup_tables = lookup_tables.round().clip(0, 255).astype(np.uint8) if is_8_bit else lookup_tables.astype("float32")
    return np.stack([table.take(rgb[..., band]) for band, table in enumerate(lookup_tables.T)], axis=-1)


def _read_sample(archive: zipfile.ZipFile, entry: IndexEntry) -> Sample:
    from PIL.AvifImagePlugin import AvifImageFile  # absent from the versions that `require_avif_codec` rejects

    stretch = Stretch(tuple(entry.stretch_low), tuple(entry.stretch_high), entry.stretch_gamma)
    avif, png, lines = (_read_member(archive, entry.member_name + suffix) for suffix in (".avif", ".png", ".lines"))
    rgb = _decode_image(AvifImageFile(io.BytesIO(avif)), "RGB", MAX_SAMPLE_SIDE_PX)
    masks = _decode_image(PngImagePlugin.PngImageFile(io.BytesIO(png)), "L", 2 * MAX_SAMPLE_SIDE_PX)
    valid_mask, road_coverage = np.split(masks, 2)
    require_valid(valid_mask.shape == rgb.shape[:2], "a sample's image and masks differ in size")
    segments = _decode_segments(lines, valid_mask.size, entry.pixel_size_m)
    return Sample(
        pixels=_invert_stretch(rgb, stretch, entry.is_8_bit),
        stretch=stretch,
        valid_mask=valid_mask,
        distance=compute_distance_field(segments, valid_mask.shape, entry.pixel_size_m),
        road_coverage=road_coverage,
        is_surface=entry.is_surface,
        segments=segments,
        pixel_size_m=entry.pixel_size_m,
        has_labels=entry.has_labels,
    )


def write_pack(
    path: Path, split: DataSplit, resolution_m: float, map_function: MapFunction, progress: ProgressCallback
) -> None:
    """Write `split`, whose samples have `resolution_m` metres per pixel, to the pack at `path`."""
    training: EntriesBySet = {}
    validation: EntriesBySet = {}
    with stage_output(path) as staged_path, zipfile.ZipFile(staged_path, "w", zipfile.ZIP_DEFLATED) as archive:
        for split_key, sample_sets, entries_by_set in zip(SPLIT_KEYS, split, (training, validation), strict=True):
            for set_index, sample_set in enumerate(sample_sets):
                entries = entries_by_set[sample_set.name] = []
                encoded_samples = zip(sample_set.samples, map_function(_encode_sample, sample_set.samples), strict=True)
                for sample_number, (sample, members) in enumerate(encoded_samples, 1):
                    member_name = f"{split_key}/{set_index}/{sample_number}"
                    for suffix, content in members.items():
                        archive.writestr(member_name + suffix, content)
                    entries.append(IndexEntry.from_sample(member_name, sample))
                    progress(f"packing {sample_set.name}", sample_number, len(sample_set.samples))
        weight_by_set = {sample_set.name: sample_set.weight for sample_set in split.training if sample_set.weight != 1}
        archive.writestr(_INDEX_NAME, PackIndex(resolution_m, training, validation, weight_by_set).to_json())


def is_pack(path: Path) -> bool:
    """Return True if `path` has the pack suffix or, because transfers may rename it, is a zip with a pack's index."""
    if path.suffix.lower() == PACK_SUFFIX:
        return not path.is_dir()
    try:
        return zipfile.Path(path, _INDEX_NAME).exists()
    except _CORRUPTION_ERRORS:
        return False


@dataclass(frozen=True)
class PackDataset:
    """A pack as a source of samples. It has the same interface as `DirectoryDataset`."""

    path: Path

    @property
    def input_paths(self) -> list[Path]:
        return [self.path]

    def read_split(
        self, resolution_m: float, cache: SampleCache, map_function: MapFunction, progress: ProgressCallback
    ) -> DataSplit:
        """Decode all samples into `cache`. Raises InputError unless the pack's resolution is `resolution_m`."""
        require_avif_codec(self.path)

        def cache_sample(entry: IndexEntry) -> CachedSample:
            return cache.add_sample(_read_sample(archive, entry))

        def cache_set(set_name: str, entries: list[IndexEntry]) -> list[CachedSample]:
            cached_samples = []
            for cached_sample in map_function(cache_sample, entries):
                cached_samples.append(cached_sample)
                progress(f"reading {set_name}", len(cached_samples), len(entries))
            return cached_samples

        try:
            with zipfile.ZipFile(self.path) as archive:
                index = PackIndex.from_json(_read_member(archive, _INDEX_NAME), self.path, resolution_m)
                training, validation = (
                    {name: cache_set(name, entries) for name, entries in entries_by_set.items()}
                    for entries_by_set in (index.training, index.validation)
                )
                return cache.map_split(training, validation, index.weight_by_set)
        except _CORRUPTION_ERRORS as error:
            raise InputError(f"{self.path}: is missing, corrupt or not a pack ({error}); copy it again") from error
