"""The device's part of sampling: resampling and augmenting all crops of a batch together."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn import functional as F

from roadseg.model.inference.tiling import NODATA_FILL_VALUE
from roadseg.training.data.distance import DISTANCE_STEP_M, MAX_DISTANCE_M
from roadseg.training.data.photometric import PhotometricAugmenter
from roadseg.training.data.transfer import upload_array, upload_parameters
from roadseg.training.data.windows import CropWindows


@dataclass(frozen=True)
class Batch:
    """The crops of one training step, as float32 tensors on the training device."""

    pixels: Tensor  # (batch, size, size, 3), 0 to 255
    valid_mask: Tensor  # (batch, size, size), 1 where there is both imagery and a label, else 0
    distance_m: Tensor  # (batch, size, size), to the nearest centre line
    surface: Tensor  # (batch, size, size), 0 to 1
    has_surface: Tensor  # (batch, 1, 1), 1 if `surface` comes from a surface mask, else 0
    teacher: "TeacherTargets | None" = None


@dataclass(frozen=True)
class TeacherTargets:
    """The model-labelled targets of a batch."""

    probabilities: Tensor  # (batch, 2, size, size), 0 to 1: centre, then surface
    valid_mask: Tensor  # (batch, size, size), which includes the imagery of samples without labels
    has_labels: Tensor  # (batch, 1, 1), 0 or 1


def _resample_windows(windows: CropWindows, crop_px: int, device: torch.device) -> Tensor:
    """Return the crops' pixels, labels and any teacher probabilities, (batch, 6 or 8, crop_px, crop_px)."""
    batch_size, height, width, _ = windows.pixels.shape
    has_teacher = windows.teacher_probabilities is not None
    channels = torch.empty(batch_size, 8 if has_teacher else 6, height, width, device=device)
    channels[:, :3] = upload_array(windows.pixels, device).permute(0, 3, 1, 2)
    channels[:, 3:6] = upload_array(windows.labels, device)
    if windows.teacher_probabilities is not None:
        channels[:, 6:] = upload_array(windows.teacher_probabilities, device)

    # grid_sample's coordinates run from -1 to 1 across the window.
    normalized = windows.transforms * [[2 / width], [2 / height]] - [0, 0, 1]
    per_column, per_row, offset = upload_parameters(normalized, device).unbind(2)
    axis = torch.arange(crop_px, device=device) + (0.5 - crop_px / 2)
    grid = per_column * axis + (per_row * axis[:, None] + offset)
    return F.grid_sample(channels, grid.permute(0, 2, 3, 1), align_corners=False)


def build_batch(
    windows: CropWindows, crop_px: int, rng: Generator, device: torch.device, *, augmentation_strength: float | None = 1
) -> Batch:
    """Return the square crops of `windows` on `device`.

    `augmentation_strength` is passed to `PhotometricAugmenter`; None disables photometric augmentation.
    """
    crops = _resample_windows(windows, crop_px, device)
    rgb, valid_channel, distance, road_channels = crops[:, :3], crops[:, 3], crops[:, 4], crops[:, 5:]
    valid_mask = (valid_channel > 254).float()  # a pixel interpolated from any invalid pixel is invalid
    distance_m = distance * upload_parameters(DISTANCE_STEP_M / windows.scales, device)
    road_channels = road_channels / 255

    low, high, gamma = np.moveaxis(windows.stretches, 1, 0)
    rgb = (rgb - upload_parameters(low, device)).div_(upload_parameters(high - low, device))
    # On a CPU, a logarithm and an exponential are several times faster than `pow` with a tensor exponent.
    rgb = rgb.clamp_(1e-12, 1).log_().mul_(upload_parameters(gamma, device)).exp_().mul_(255)
    if augmentation_strength is not None:
        augmenter = PhotometricAugmenter(rng, device, augmentation_strength)
        indices, occlusion_mask = augmenter.occlude_crops(rgb)
        distance_m[indices] = distance_m[indices].masked_fill_(occlusion_mask[:, 0], MAX_DISTANCE_M)
        road_channels[indices] = road_channels[indices].masked_fill_(occlusion_mask, 0)
        rgb = augmenter.augment_colors(rgb)
    rgb = torch.lerp(rgb.new_full((), NODATA_FILL_VALUE), rgb, valid_mask[:, None])

    has_labels = upload_parameters(windows.has_labels, device)
    has_teacher = windows.teacher_probabilities is not None
    return Batch(
        pixels=torch.stack(rgb.unbind(1), dim=-1),
        valid_mask=valid_mask * has_labels,
        distance_m=distance_m,
        surface=road_channels[:, 0],
        has_surface=upload_parameters(windows.has_surface, device),
        teacher=TeacherTargets(road_channels[:, 1:], valid_mask, has_labels) if has_teacher else None,
    )
