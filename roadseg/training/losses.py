"""Training targets and loss functions."""

import torch
from torch import Tensor
from torch.nn import functional as F

from roadseg.training.data.crops import Batch, TeacherTargets
from roadseg.training.data.samples import CENTRE_HALF_WIDTH_M

_LINE_HALF_WIDTH_M = 1.0  # pixels this close to a centre line are certainly road surface
_BACKGROUND_DISTANCE_M = 15.0  # pixels farther than this from every centre line are certainly background
_LINE_RECALL_WEIGHT = 0.3
_MAX_BACKGROUND_LOGIT = 2.0
_DIRECTION_RADIUS_M = 6.0
# The distance field has a gradient of 1 m/px, but is discontinuous at the edge of an image or a cloud.
_MAX_DISTANCE_GRADIENT = 1.2
# The teacher's weight on the (centre, surface) outputs is higher where the labels determine less.
_TEACHER_WEIGHTS_WITHOUT_LABELS = (1.5, 1.5)
_TEACHER_WEIGHTS_WITH_CENTRE_LINES = (0.7, 1.2)
_TEACHER_WEIGHTS_WITH_SURFACE = (0.7, 0.7)
_TEACHER_CROSS_ENTROPY_WEIGHT = 3.0
_TEACHER_DICE_WEIGHT = 2.0
_TEACHER_DICE_SMOOTHING_PX = 100.0  # keeps the term small in a batch without roads


def _compute_cross_entropy(logits: Tensor, target: Tensor) -> Tensor:
    """Return `binary_cross_entropy_with_logits` per pixel, without `log1p`, which is 10 times slower on a CPU."""
    magnitude = logits.abs()
    return torch.addcmul(magnitude / 2, logits, 0.5 - target) - magnitude.sigmoid().log()


def compute_targets(output_name: str, batch: Batch) -> tuple[Tensor, Tensor]:
    """Return the target (0 to 1) and the loss mask (0 or 1) of one model output, each (batch, size, size)."""
    centre_target = (CENTRE_HALF_WIDTH_M + 0.5 - batch.distance_m).clamp(0, 1)
    if output_name == "centre":
        return centre_target, batch.valid_mask
    if output_name == "road":  # A single-output model is trained on whichever kind of label a sample has.
        return torch.lerp(centre_target, batch.surface, batch.has_surface), batch.valid_mask
    # Centre lines have no width, so they determine the surface only on the line and far from it.
    line_mask = (batch.distance_m <= _LINE_HALF_WIDTH_M).float()
    loss_mask = torch.maximum(line_mask + (batch.distance_m > _BACKGROUND_DISTANCE_M), batch.has_surface)
    return torch.lerp(line_mask, batch.surface, batch.has_surface), loss_mask * batch.valid_mask


def compute_segmentation_loss(
    logits: Tensor,
    output_names: tuple[str, ...],
    batch: Batch,
    *,
    use_focal_loss: bool = False,
    clamp_background_logits: bool = False,
) -> Tensor:
    """Return cross-entropy (or focal loss) plus Dice loss, averaged over the outputs.

    `logits` is (batch, len(output_names), size, size). The `centre` and `surface` outputs add a recall term on the
    centre line, because a short gap has few pixels but disconnects a route. Labels often omit real roads, so
    `clamp_background_logits` removes the cross-entropy gradient of confident false positives; Dice still applies.
    """
    loss = logits.new_zeros((), dtype=torch.float32)
    for output_name, logit in zip(output_names, logits.float().unbind(1), strict=True):
        target, loss_mask = compute_targets(output_name, batch)
        probability = logit.sigmoid()
        if clamp_background_logits:
            logit = torch.where(target > 0, logit, logit.clamp(max=_MAX_BACKGROUND_LOGIT))
        pixel_loss = _compute_cross_entropy(logit, target)
        if use_focal_loss:
            pixel_loss = pixel_loss * (probability - target).square() * 0.5
        predicted, expected = probability * loss_mask, target * loss_mask
        loss = loss + (pixel_loss * loss_mask).sum() / loss_mask.sum().clamp(min=1)
        dice = (2 * (predicted * expected).sum() + 1) / (predicted.sum() + expected.sum() + 1)
        loss = loss + 1 - dice
        if output_name != "road":
            line_mask = (batch.distance_m <= _LINE_HALF_WIDTH_M) * loss_mask
            line_recall = ((probability * line_mask).sum() + 1) / (line_mask.sum() + 1)
            loss = loss + _LINE_RECALL_WEIGHT * (1 - line_recall)
    return loss / len(output_names)


def compute_direction_loss(predicted: Tensor, batch: Batch) -> Tensor:
    """Return the mean squared error, near roads, of the road orientation `predicted`, (batch, 2, rows, columns).

    The target is the cosine and sine of twice the angle of the distance field's gradient, so it is equal for both
    headings of a road. It is pooled to the resolution of `predicted`, and its magnitude falls at junctions, where
    the gradients within a cell disagree.
    """
    gradient_y, gradient_x = torch.gradient(batch.distance_m, dim=(1, 2))
    squared_norm = gradient_y.square() + gradient_x.square()
    loss_mask = batch.valid_mask * (batch.distance_m < _DIRECTION_RADIUS_M) * (squared_norm < _MAX_DISTANCE_GRADIENT**2)
    # Double-angle identities; both terms are scaled by `squared_norm`, which acts as each pixel's weight.
    cosine, sine = gradient_x.square() - gradient_y.square(), 2 * gradient_x * gradient_y
    channels = torch.stack([cosine, sine, squared_norm], 1) * loss_mask[:, None]
    weighted_target, weight = F.avg_pool2d(channels, channels.shape[2] // predicted.shape[2]).split(2, dim=1)
    squared_error = (predicted.float() - weighted_target / weight.clamp(min=1e-6)).square()
    return (squared_error * weight).sum() / weight.sum().clamp(min=1)


def compute_distillation_loss(logits: Tensor, teacher: TeacherTargets, has_surface: Tensor) -> Tensor:
    """Return cross-entropy plus Dice loss between `logits`, (batch, outputs, size, size), and the teacher.

    The Dice term has squares in its denominator. Unlike that of `compute_segmentation_loss`, it is minimal at the
    teacher's probabilities, so it does not push them towards 0 and 1. A single output learns the teacher's surface.
    """
    channels = range(2)[-logits.shape[1] :]
    logits, target = logits.float(), teacher.probabilities[:, channels.start :]
    weights = []
    for channel in channels:
        labelled_weight = torch.where(
            has_surface > 0, _TEACHER_WEIGHTS_WITH_SURFACE[channel], _TEACHER_WEIGHTS_WITH_CENTRE_LINES[channel]
        )
        weights.append(torch.where(teacher.has_labels > 0, labelled_weight, _TEACHER_WEIGHTS_WITHOUT_LABELS[channel]))
    weight = torch.stack(weights, 1) * teacher.valid_mask[:, None]
    cross_entropy = (_compute_cross_entropy(logits, target) * weight).mean()
    probability = logits.sigmoid()
    squared_error = ((probability - target).square() * weight).sum()
    squared_norm = ((probability.square() + target.square()) * weight).sum()
    dice_loss = squared_error / (squared_norm + _TEACHER_DICE_SMOOTHING_PX) * weight.mean()
    return _TEACHER_CROSS_ENTROPY_WEIGHT * cross_entropy + _TEACHER_DICE_WEIGHT * dice_loss
