import pytest
import torch
from torch import nn

from roadseg.training.optimizer import MuonAdamW, orthogonalize_matrices


@pytest.mark.parametrize("shape", [(40, 160), (160, 40), (64, 64)])
@pytest.mark.parametrize("scale", [1e-6, 1e3])
def test_orthogonalize_matrices_preserves_singular_vectors(shape, scale):
    torch.manual_seed(0)
    left_vectors, _, right_vectors = torch.linalg.svd(torch.randn(shape), full_matrices=False)
    matrix = left_vectors * torch.logspace(0, -2, min(shape)) * scale @ right_vectors
    result_in_singular_basis = left_vectors.T @ orthogonalize_matrices(matrix[None])[0] @ right_vectors.T
    singular_values = result_in_singular_basis.diag()
    torch.testing.assert_close(result_in_singular_basis, singular_values.diag(), atol=2e-3, rtol=0)
    assert singular_values.min() > 0.6
    assert singular_values.max() < 1.3


def test_each_parameter_uses_one_algorithm_and_zero_gradient_has_no_effect():
    torch.manual_seed(0)
    conv, unused = nn.Conv2d(40, 48, 3), nn.Parameter(torch.ones(40, 40))
    groups = [{"params": [conv.weight, unused], "use_muon": True}, {"params": [conv.bias], "use_muon": False}]
    optimizer = MuonAdamW(groups, lr=0.01, weight_decay=0)
    initial_weight = conv.weight.detach().clone()
    (conv(torch.randn(4, 40, 9, 9)).square().mean() + 0 * unused.sum()).backward()
    optimizer.step()
    assert list(optimizer.state[conv.weight]) == ["momentum"]
    assert "exp_avg" in optimizer.state[conv.bias]
    assert (conv.weight - initial_weight).square().mean().sqrt().item() == pytest.approx(0.002, rel=0.25)
    assert (unused == 1).all()


@pytest.mark.parametrize("shape", [(80, 320), (320, 80)])
def test_orthogonalization_of_ill_conditioned_matrix_is_stable_in_bfloat16(shape):
    torch.manual_seed(0)
    left_vectors, _, right_vectors = torch.linalg.svd(torch.randn(shape), full_matrices=False)
    matrix = (left_vectors * torch.logspace(0, -5, min(shape)) @ right_vectors)[None].bfloat16()
    actual, expected = orthogonalize_matrices(matrix).float(), orthogonalize_matrices(matrix.float())
    assert torch.linalg.svdvals(actual).max() < 1.3
    assert (actual - expected).norm() / expected.norm() < 0.15
