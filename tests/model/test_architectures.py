import torch

from roadseg.model.architectures import ARCHITECTURES
from roadseg.model.summary import count_parameters


def test_parameter_counts():
    with torch.device("meta"):  # skips allocating and initializing the parameters
        assert count_parameters(ARCHITECTURES["pathmamba"]) == 61_745_601
        assert count_parameters(ARCHITECTURES["pathmamba-compact"]) == 4_916_456
