"""Recipes: named sets of hyperparameters for the optimizer, schedule, crops and losses."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

from roadseg.errors import UsageError
from roadseg.model.architectures import STRIDE_PX

_INITIAL_LEARNING_RATE = 1e-6
_LIGHT_AUGMENTATION_STRENGTH = 0.5


@dataclass(frozen=True)
class Recipe:
    """The hyperparameters of a training run. A new field needs a default and an entry in `_STORED_KEY_BY_FIELD`."""

    step_count: int
    batch_size: int  # crops per step in each process
    crop_px: int
    learning_rate: float  # peak value
    pretrained_lr_factor: float  # multiplies the learning rate of the parameters loaded from --init
    weight_decay: float
    warmup_steps: int  # limited to a tenth of `step_count`
    decay_start_fraction: float  # fraction of the run after which the learning rate decays linearly to 0
    large_crop_start_fraction: float  # fraction of the run after which crops are 1.5 times as wide and half as many
    ema_steps: int  # time constant of the exponential moving average (EMA) of the weights, which is what is saved
    flips_only: bool  # augment only with flips and 90-degree rotations, and sample a set's images uniformly
    use_focal_loss: bool
    auxiliary_loss_weight: float  # of a training-only segmentation head on an earlier backbone stage
    direction_loss_weight: float = 0.0  # of a training-only head that predicts road orientation
    freeze_batch_norm: bool = False  # keep the loaded running statistics
    use_muon: bool = False  # instead of AdamW, for compatible layers
    clamp_background_logits: bool = False  # see `compute_segmentation_loss`
    seed: int = 0
    name: str = ""
    light_augmentation_start_fraction: float = 1.0  # fraction of the run after which degradations are half as frequent
    max_gradient_norm: float | None = 2.0  # None disables clipping
    holdout_fraction: float = 0.0  # of the training data, used for validation if there is no other
    predicts_at_crop_size: bool = False  # store `crop_px` in the weights as the inference tile size

    def get_lr_factor(self, step: int) -> float:
        """Return the fraction of `learning_rate` to use at the zero-based `step`: warmup, plateau, linear decay."""
        warmup_steps = max(1, min(self.warmup_steps, self.step_count // 10))
        decay_start_step = max(self.decay_start_fraction * self.step_count, warmup_steps)
        initial_factor = min(1.0, _INITIAL_LEARNING_RATE / self.learning_rate)
        warmup_factor = initial_factor + (1 - initial_factor) * step / max(warmup_steps - 1, 1)
        decay_factor = (self.step_count - step) / max(self.step_count - decay_start_step, 1)
        return min(warmup_factor, 1.0, decay_factor)

    def get_batch_shape(self, step: int) -> tuple[int, int]:
        """Return the batch size and the crop side in pixels at the zero-based `step`.

        The last steps use larger crops, because attention and pooling must be trained near the inference tile size.
        """
        if step < self.large_crop_start_fraction * self.step_count:
            return self.batch_size, self.crop_px
        return max(2, self.batch_size // 2), self.crop_px * 3 // 2 // STRIDE_PX * STRIDE_PX

    def get_augmentation_strength(self, step: int) -> float | None:
        """Return the strength of photometric augmentation at the zero-based `step`, or None if there is none."""
        if self.flips_only:
            return None
        is_light = step >= self.light_augmentation_start_fraction * self.step_count
        return _LIGHT_AUGMENTATION_STRENGTH if is_light else 1.0

    def limit_crop_size(self, max_image_side_px: int) -> Self:
        """Return a recipe whose crops are not mostly padding on images of at most `max_image_side_px`."""
        padded_side_px = math.ceil(max_image_side_px / STRIDE_PX) * STRIDE_PX
        if padded_side_px > self.crop_px:
            return self
        return replace(self, crop_px=padded_side_px, large_crop_start_fraction=1.0)


# The keys under which checkpoints and weights store a recipe. Fields may be renamed; the keys must not change.
_STORED_KEY_BY_FIELD = {
    "step_count": "steps",
    "batch_size": "batch",
    "crop_px": "crop_px",
    "learning_rate": "learning_rate",
    "pretrained_lr_factor": "loaded_share",
    "weight_decay": "weight_decay",
    "warmup_steps": "warmup_steps",
    "decay_start_fraction": "decay_from",
    "large_crop_start_fraction": "large_crops_from",
    "ema_steps": "average_steps",
    "flips_only": "flips_only",
    "use_focal_loss": "focal",
    "auxiliary_loss_weight": "auxiliary_weight",
    "direction_loss_weight": "direction_weight",
    "freeze_batch_norm": "fixed_statistics",
    "use_muon": "muon",
    "clamp_background_logits": "forgiving",
    "seed": "seed",
    "name": "name",
    "light_augmentation_start_fraction": "light_augmentation_from",
    "max_gradient_norm": "max_gradient_norm",
    "holdout_fraction": "holdout",
    "predicts_at_crop_size": "predicts_at_crop_size",
}
_FIELD_BY_STORED_KEY = {key: field for field, key in _STORED_KEY_BY_FIELD.items()}


def serialize_recipe(recipe: Recipe) -> dict[str, Any]:
    """Return the fields of `recipe` under their stored keys."""
    return {key: getattr(recipe, field) for field, key in _STORED_KEY_BY_FIELD.items()}


def deserialize_recipe(stored: Mapping[str, Any]) -> Recipe:
    """Return the stored Recipe. If `name` is absent, infer it from `average_steps`."""
    fields = {_FIELD_BY_STORED_KEY[key]: value for key, value in stored.items()}
    fields.setdefault("name", {1: "paper", 50: "finetune"}.get(fields["ema_steps"], "full"))
    return Recipe(**fields)


_FULL_RECIPE = Recipe(
    step_count=14_000,
    batch_size=8,
    crop_px=256,
    learning_rate=1.2e-3,
    pretrained_lr_factor=0.4,
    weight_decay=0.05,
    warmup_steps=200,
    decay_start_fraction=0.4,
    large_crop_start_fraction=0.8,
    ema_steps=300,
    flips_only=False,
    use_focal_loss=False,
    auxiliary_loss_weight=0.0,
    direction_loss_weight=0.5,
    use_muon=True,
    light_augmentation_start_fraction=0.85,
    holdout_fraction=0.15,
)
RECIPES = {
    "full": _FULL_RECIPE,
    "finetune": replace(
        _FULL_RECIPE,
        step_count=300,
        # At six times this rate, a few rural images cause catastrophic forgetting of urban streets.
        learning_rate=5e-5,
        pretrained_lr_factor=1.0,
        ema_steps=50,
        direction_loss_weight=0.0,
        use_muon=False,
        clamp_background_logits=True,
        freeze_batch_norm=True,
    ),
    "distill": replace(
        _FULL_RECIPE,
        batch_size=24,
        crop_px=384,
        learning_rate=2e-3,
        pretrained_lr_factor=1.0,
        weight_decay=0.02,
        warmup_steps=300,
        decay_start_fraction=0.2,
        large_crop_start_fraction=1.0,
    ),
    "paper": Recipe(
        step_count=160_000,
        batch_size=4,
        crop_px=1024,
        learning_rate=6e-5,
        pretrained_lr_factor=1.0,
        weight_decay=0.01,
        warmup_steps=1500,
        decay_start_fraction=0.0,
        large_crop_start_fraction=1.0,
        ema_steps=1,
        flips_only=True,
        use_focal_loss=True,
        auxiliary_loss_weight=1.0,
        max_gradient_norm=None,
        predicts_at_crop_size=True,
    ),
}


def build_recipe(name: str, **overrides: Any) -> Recipe:
    """Return the recipe `name` with the fields in `overrides` replaced. Raises UsageError for invalid values."""
    if name not in RECIPES:
        raise UsageError(f"--recipe must be one of {', '.join(RECIPES)}, got {name!r}")
    recipe = replace(RECIPES[name], name=name, **overrides)
    if recipe.crop_px % STRIDE_PX:
        raise UsageError(f"--crop must be a multiple of {STRIDE_PX}, got {recipe.crop_px}")
    if not 0 <= recipe.holdout_fraction <= 0.5:
        raise UsageError(f"--holdout must be from 0 to 0.5, got {recipe.holdout_fraction}")
    return recipe
