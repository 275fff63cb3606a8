import runpy
from pathlib import Path

import torch
from tiny_models import make_tiny_architecture

from roadseg.model.nn.pathmamba import PathMamba
from roadseg.model.weights.metadata import WeightsMetadata
from roadseg.model.weights.serialization import load_weights, save_weights

EXAMPLE_PATH = Path(__file__).parents[3] / "examples/average_weights.py"


def test_example_averages_tensors_and_drops_scores(tmp_path):
    start_path, trained_path, output_path = (
        tmp_path / f"{name}.safetensors" for name in ("start", "trained", "output")
    )
    metadata = WeightsMetadata(make_tiny_architecture(), training={"step": 9, "loss": 0.5, "iou_town": 0.6})
    for path, value in ((start_path, 1), (trained_path, 3)):
        model = PathMamba(metadata.architecture, metadata.mean, metadata.std)
        for tensor in model.state_dict().values():
            tensor.fill_(value)
        save_weights(path, model, metadata)

    runpy.run_path(str(EXAMPLE_PATH))["average_weights"](start_path, trained_path, output_path)

    model, metadata = load_weights(output_path)
    assert all(torch.all(tensor == 2) for tensor in model.state_dict().values())
    assert metadata.training == {"step": 9, "averaged_with": "start.safetensors"}
