from dataclasses import replace

import numpy as np
import pytest
import torch

from roadseg.training.data.crops import Batch, TeacherTargets
from roadseg.training.losses import (
    _compute_cross_entropy,
    compute_direction_loss,
    compute_distillation_loss,
    compute_segmentation_loss,
    compute_targets,
)


def make_centre_line_batch(distance_m):
    """Return a batch with centre-line labels and no image, in which every pixel is valid."""
    return Batch(
        pixels=torch.empty(0),
        valid_mask=torch.ones_like(distance_m),
        distance_m=distance_m,
        surface=torch.zeros_like(distance_m),
        has_surface=torch.zeros(1, 1, 1),
    )


def test_centre_lines_supervise_surface_only_on_the_line_and_far_from_it():
    batch = make_centre_line_batch(torch.tensor([[[0.0, 3.0, 10.0, 20.0, 0.0]]]))
    batch.valid_mask[..., -1] = 0
    centre_target, _ = compute_targets("centre", batch)
    assert centre_target.flatten()[:4].tolist() == [1, 1, 0, 0]
    logits = torch.zeros(1, 2, 1, 5, requires_grad=True)
    compute_segmentation_loss(logits, ("centre", "surface"), batch).backward()
    assert logits.grad.sign().view(2, 5).tolist() == [[-1, -1, 1, 1, 0], [-1, 0, 0, 1, 0]]


def test_clamp_background_logits_affects_only_confident_false_positives():
    batch = make_centre_line_batch(torch.tensor([[[20.0, 20.0, 0.0, 0.0]]]))
    logits = torch.tensor([[[[6.0, 1.0, -6.0, 6.0]]]], requires_grad=True)

    def compute_gradient(clamp_background_logits):
        loss = compute_segmentation_loss(logits, ("centre",), batch, clamp_background_logits=clamp_background_logits)
        return torch.autograd.grad(loss, logits)[0]

    unclamped, clamped = compute_gradient(False), compute_gradient(True)
    assert 0 < clamped[..., 0] < unclamped[..., 0] / 100
    assert torch.equal(clamped[..., 1:], unclamped[..., 1:])


@pytest.mark.parametrize("degrees", [0, 30, 90, 135])
def test_direction_loss_is_minimal_at_road_orientation(degrees):
    angle = np.radians(degrees)
    y, x = np.mgrid[:32, :32] - 15.5
    batch = make_centre_line_batch(torch.tensor(np.abs(y * np.cos(angle) - x * np.sin(angle))).float()[None])
    # The target is the doubled angle of the distance gradient, which is perpendicular to the road; hence the sign.
    expected = -torch.tensor([np.cos(2 * angle), np.sin(2 * angle)]).view(1, 2, 1, 1).expand(1, 2, 8, 8)
    assert compute_direction_loss(expected, batch) < 0.01
    assert compute_direction_loss(-expected, batch) > 3.5
    assert compute_direction_loss(expected, replace(batch, valid_mask=batch.valid_mask * 0)) == 0


@pytest.mark.parametrize("output_count", [1, 2])
def test_distillation_gradient_points_at_teacher_and_is_larger_without_labels(output_count):
    probabilities = torch.tensor([0.2, 0.7]).view(1, 2, 1, 1).expand(2, 2, 1, 2)
    valid_mask, has_labels = torch.tensor([1.0, 0.0]).expand(2, 1, 2), torch.tensor([1.0, 0.0]).view(2, 1, 1)

    def compute_gradient(logit_offset):
        logits = (probabilities[:, -output_count:].logit() + logit_offset).requires_grad_()
        loss = compute_distillation_loss(logits, TeacherTargets(probabilities, valid_mask, has_labels), has_labels)
        return torch.autograd.grad(loss, logits)[0]

    assert compute_gradient(0).abs().max() < 1e-6
    labelled, unlabelled = compute_gradient(1)
    assert (labelled[..., 0] > 0).all()
    assert (unlabelled[..., 0] > labelled[..., 0]).all()
    assert not unlabelled[..., 1].any()


def test_cross_entropy_and_its_gradient_match_torch():
    logits, target = torch.tensor([-200.0, -3.0, 0.0, 0.5, 200.0], requires_grad=True), torch.full((5,), 0.3)
    actual = _compute_cross_entropy(logits, target)
    expected = torch.nn.functional.binary_cross_entropy_with_logits(logits, target, reduction="none")
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(*(torch.autograd.grad(loss.sum(), logits) for loss in (actual, expected)))
