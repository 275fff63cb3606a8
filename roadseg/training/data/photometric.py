"""Photometric augmentation, which simulates other sensors, stretches and weather."""

import math
from collections.abc import Callable

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn import functional as F

from roadseg.raster.imagery.stretch import Stretch
from roadseg.training.data.samples import Sample
from roadseg.training.data.transfer import upload_array, upload_parameters

# Probabilities per crop.
OCCLUSION_PROBABILITY = 0.04  # of synthetic cloud or water
_SHADOW_PROBABILITY = 0.2
_SHARPNESS_PROBABILITY = 0.3
_NOISE_PROBABILITY = 0.15
_GRAYSCALE_PROBABILITY = 0.25
_RED_BLUE_SWAP_PROBABILITY = 0.25
_BAND_ROTATION_PROBABILITY = 0.02


def augment_stretch(sample: Sample, slices: tuple[slice, slice], rng: Generator) -> Stretch:
    """Return a random stretch that the region `slices` of `sample` could receive as part of another scene."""
    stretch = sample.stretch
    variate = rng.random()
    if variate < 0.12:  # a small chip, whose stretch is fitted to this region alone
        pixels, valid_mask = sample.pixels[slices][::8], sample.valid_mask[slices][::8]
        stretch = Stretch.fit(np.where(valid_mask[..., None] > 0, pixels, np.float32("nan")))
    low, high, gamma = np.array(stretch.low), np.array(stretch.high), stretch.gamma
    if variate > 0.95:  # a scene with clouds, which raise the white point
        high, gamma = low + (high - low).mean() * rng.uniform(2, 6), 0.5
    elif variate > 0.92:  # a scene of mostly water, which lowers the white point
        high = low + (high - low) * rng.uniform(0.5, 0.8)
    elif variate > 0.66:  # a scene with a wider range of values
        fraction = rng.random()
        is_8_bit = sample.pixels.dtype == np.uint8
        min_low, max_high = (0, 255) if is_8_bit else (1.2 * low - 0.2 * high, 1.5 * high - 0.5 * low)
        low, high = low + (min_low - low) * fraction, high + (max_high - high) * fraction
    # Each jitter has a term common to all bands and a term per band.
    # A low gamma amplifies shifts of the black point, so that jitter is scaled by gamma**2.
    span = high - low
    low = low + span * (rng.normal(-0.02, 0.04) + rng.normal(0, 0.015, len(low))) * gamma**2
    high = high + span * (rng.normal(0.03, 0.12) + rng.normal(0, 0.04, len(low)))
    return Stretch(tuple(low.tolist()), tuple(high.tolist()), gamma * math.exp(rng.normal(0, 0.2)))


class PhotometricAugmenter:
    """Augments crops `rgb` on `device`: float tensors of shape (crops, 3, size, size), from 0 to 255.

    Each crop's parameters are drawn on the host from `rng`, so an effect is computed only for the crops that receive
    it, and nothing is read back from `device`. `strength` multiplies the probabilities of the effects that hide
    detail: occlusion, shadows, blur and noise.
    """

    def __init__(self, rng: Generator, device: torch.device, strength: float = 1.0) -> None:
        self._rng, self._device, self._strength = rng, device, strength
        self._noise_generator = torch.Generator(device).manual_seed(int(rng.integers(2**63)))

    def occlude_crops(self, rgb: Tensor) -> tuple[Tensor, Tensor]:
        """Overlay cloud or water on some crops, in place. Return their indices and their masks of opaque pixels."""
        indices = self._select_crops(rgb, OCCLUSION_PROBABILITY * self._strength)
        selected = rgb[indices]
        if not len(indices):
            return indices, selected[:, :1].bool()
        overlay, opacity = self._generate_overlay(selected)
        rgb[indices] = torch.lerp(selected, overlay, opacity)
        return indices, opacity > 0.9

    def augment_colors(self, rgb: Tensor) -> Tensor:
        """Return a copy of `rgb` with random saturation, band order, greyscale, shadows, sharpness and noise."""
        rgb = self._mix_bands(rgb)
        effects: list[tuple[Callable[[Tensor], Tensor], float]] = [
            (self._convert_to_grayscale, _GRAYSCALE_PROBABILITY),
            (self._add_shadows, _SHADOW_PROBABILITY * self._strength),
            (self._change_sharpness, _SHARPNESS_PROBABILITY * self._strength),
            (self._add_sensor_noise, _NOISE_PROBABILITY * self._strength),
        ]
        for apply_effect, probability in effects:
            indices = self._select_crops(rgb, probability)
            if len(indices):
                rgb.index_copy_(0, indices, apply_effect(rgb.index_select(0, indices)))
        return rgb.clamp_(0, 255)

    def _select_crops(self, rgb: Tensor, probability: float) -> Tensor:
        return upload_array(np.flatnonzero(self._rng.random(len(rgb)) < probability), self._device)

    def _sample_uniform(self, rgb: Tensor, low: float, high: float) -> Tensor:
        """Return one value per crop, (crops, 1, 1, 1)."""
        return upload_parameters(self._rng.uniform(low, high, (len(rgb), 1)), self._device)

    def _generate_noise(self, rgb: Tensor, scale_px: float) -> Tensor:
        """Return noise, (crops, 1, size, size), with features of about `scale_px` and a standard deviation near 1."""
        size_px = rgb.shape[-1]
        cell_count = max(2, round(size_px / scale_px))
        noise = torch.randn(len(rgb), 1, cell_count, cell_count, generator=self._noise_generator, device=self._device)
        return F.interpolate(noise, size_px, mode="bilinear")

    def _generate_overlay(self, rgb: Tensor) -> tuple[Tensor, Tensor]:
        """Return the colour and opacity of cloud (bright, with soft edges) or water (dark, with waves)."""
        rng, count = self._rng, len(rgb)
        is_cloud = rng.random((count, 1)) < 0.4
        density = self._generate_noise(rgb, 128) + 0.2 * self._generate_noise(rgb, 24)
        edge_gain = upload_parameters(np.where(is_cloud, 3, 30), self._device)
        opacity = ((density + self._sample_uniform(rgb, -0.5, 1.5)) * edge_gain).clamp_(0, 1)

        cloud_color = rng.uniform(210, 255, (count, 1)) + rng.normal(0, 4, (count, 3))
        water_color = rng.uniform(20, 110, (count, 1)) * rng.uniform((0.6, 0.8, 0.7), 1.2, (count, 3))
        color = upload_parameters(np.where(is_cloud, cloud_color, water_color), self._device)
        texture = self._generate_noise(rgb, 48) + 0.4 * self._generate_noise(rgb, rng.uniform(2, 12))
        wave_angle = self._sample_uniform(rgb, 0, math.pi)
        axis_phase = torch.arange(rgb.shape[-1], device=self._device) * 2 * math.pi / self._sample_uniform(rgb, 6, 50)
        phase = axis_phase.mT * wave_angle.sin() + axis_phase * wave_angle.cos()
        waves = torch.sin(phase + self._generate_noise(rgb, 64) * self._sample_uniform(rgb, 0, 3))
        water_texture = texture * self._sample_uniform(rgb, 0.2, 1) + waves * self._sample_uniform(rgb, 0, 3)
        texture = torch.lerp(water_texture, texture, upload_parameters(is_cloud, self._device))
        return color + texture * self._sample_uniform(rgb, 2, 14), opacity

    def _mix_bands(self, rgb: Tensor) -> Tensor:
        """Scale the saturation and permute the bands, with one 3 x 3 matrix per crop."""
        rng, count = self._rng, len(rgb)
        saturation = np.exp(rng.normal(0, 0.35, (count, 1, 1)))
        matrices = saturation * np.eye(3) + (1 - saturation) / 3
        is_rotated = rng.random(count) < _BAND_ROTATION_PROBABILITY
        matrices[is_rotated] = np.roll(matrices[is_rotated], rng.integers(1, 3), axis=1)
        is_swapped = rng.random(count) < _RED_BLUE_SWAP_PROBABILITY
        matrices[is_swapped] = matrices[is_swapped, ::-1]
        return (upload_array(matrices.astype(np.float32), self._device) @ rgb.flatten(2)).view(rgb.shape)

    def _convert_to_grayscale(self, rgb: Tensor) -> Tensor:
        gray = (rgb * upload_parameters(self._rng.dirichlet((4, 4, 3), len(rgb)), self._device)).sum(1, keepdim=True)
        # A panchromatic band includes near infrared, in which vegetation is bright.
        red, green, blue = rgb.split(1, dim=1)
        excess_green = (2 * green - red - blue).clamp_(0, 40)
        return (gray + excess_green * self._sample_uniform(rgb, -1.5, 2).clamp(min=0)).expand_as(rgb)

    def _add_shadows(self, rgb: Tensor) -> Tensor:
        """Darken sharp-edged patches, like the shadows of buildings and trees."""
        noise = self._generate_noise(rgb, self._rng.uniform(12, 48))
        shadow = (noise - self._sample_uniform(rgb, 0.2, 0.9)).mul_(25).clamp_(0, 1)
        return rgb * (1 - shadow * self._sample_uniform(rgb, 0.4, 0.8))

    def _change_sharpness(self, rgb: Tensor) -> Tensor:
        """Blur or sharpen, to simulate a sensor of lower or higher resolution."""
        rng, shape = self._rng, (len(rgb), 1)
        downsampled = F.interpolate(rgb, round(rgb.shape[-1] / rng.uniform(1.1, 2.0)), mode="bilinear")
        blurred = F.interpolate(downsampled, rgb.shape[2:], mode="bilinear")
        # A negative weight gives an unsharp mask.
        weights = np.where(rng.random(shape) < 0.5, 1.0, -rng.uniform(0.2, 0.8, shape))
        return torch.lerp(rgb, blurred, upload_parameters(weights, self._device))

    def _add_sensor_noise(self, rgb: Tensor) -> Tensor:
        return rgb + self._generate_noise(rgb, 1) * self._sample_uniform(rgb, 1, 8)
