"""Compare token mixer layouts and a pretrained ResNet-18 U-Net, trained on the same data for the same CPU time.

    python -m benchmarks.training CONVNEXT RESNET [--minutes N]

CONVNEXT and RESNET are the model.safetensors files of timm/convnext_atto.d2_in1k and timm/resnet18.a1_in1k.
IoU and APLS are printed from 0 to 1.
"""

import argparse
import tempfile
import time
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file

from benchmarks.cleanup import score_dataset
from benchmarks.timing import DATA_DIRECTORY
from benchmarks.unet import TrainableResNet18
from roadseg.common.progress import ignore_progress
from roadseg.model.inference.predictor import Predictor
from roadseg.model.runtime_config import configure_runtime
from roadseg.model.weights.metadata import WeightsMetadata
from roadseg.pipeline.train import load_samples, open_dataset
from roadseg.training.data.loader import BatchLoader
from roadseg.training.data.samples import DatasetOptions, SampleSet
from roadseg.training.initialization import initialize_model
from roadseg.training.recipes import RECIPES
from roadseg.training.trainer import Trainer
from roadseg.training.validation import score_set

CPU = torch.device("cpu")
RECIPE = replace(RECIPES["full"], warmup_steps=30)
STAGE_LAYOUTS = {"no mixers": "ii,ii,iiiiii,ii", "all m": "mm,mm,mmmmmm,mm", "hybrid": "mm,mm,mmmaaa,mm"}


@dataclass(frozen=True)
class InMemoryModelSpec:
    """A substitute for `ModelSpec`, for a model that has no weights file."""

    predictor: Predictor
    metadata: WeightsMetadata

    def load_predictor(self) -> Predictor:
        return self.predictor


def build_pathmamba_trainer(convnext_path: Path, stage_layouts: str) -> Trainer:
    initial = initialize_model(convnext_path, stage_layouts=stage_layouts)
    return Trainer(initial.model, RECIPE, initial.pretrained_names, CPU)


def build_unet_trainer(resnet_path: Path) -> Trainer:
    """Use plain AdamW, as is usual for a U-Net: Muon would take longer than the rest of its step."""
    torch.manual_seed(0)
    model = TrainableResNet18(load_file(resnet_path))
    pretrained_names = {name for name, _ in model.named_parameters() if name.startswith("encoder.")}
    return Trainer(model, replace(RECIPE, use_muon=False, direction_loss_weight=0.0), pretrained_names, CPU)


def train_for_duration(trainer: Trainer, sample_sets: list[SampleSet], duration_s: float) -> None:
    """Train for `duration_s` of CPU time, which other load on the machine does not affect."""

    def run_next_step() -> None:
        trainer.run_step(*BatchLoader(sample_sets, trainer.recipe).load_batch(trainer.step))

    run_next_step()  # not timed, because it compiles the kernels
    start_s = time.process_time()
    while (elapsed_fraction := (time.process_time() - start_s) / duration_s) < 1:
        if trainer.step > 1:  # Extrapolate the step count, so that the schedule ends when the time does.
            trainer.recipe = replace(trainer.recipe, step_count=int(trainer.step / elapsed_fraction) + 1)
        run_next_step()


def print_scores(model_name: str, trainer: Trainer, validation_sets: list[SampleSet]) -> None:
    model = trainer.averaged_model
    model_spec = InMemoryModelSpec(Predictor(model, CPU), WeightsMetadata(model.architecture))
    scores = []
    for sample_set in validation_sets:
        iou, _ = score_set(model_spec.predictor, model_spec.metadata, sample_set)
        # The last column is the APLS of the complete clean-up.
        apls = np.nanmean(score_dataset(DATA_DIRECTORY / "training" / sample_set.name, model_spec)[:, -1])
        scores.append(f"{sample_set.name} IoU {iou:.3f}, APLS {apls:.3f}")
    print(f"{model_name}, {trainer.step} steps: {'; '.join(scores)}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("convnext", type=Path, help="ConvNeXt Atto weights")
    parser.add_argument("resnet", type=Path, help="ResNet-18 weights")
    parser.add_argument("--minutes", type=float, default=10, help="CPU time for each model, on one core")
    arguments = parser.parse_args()
    configure_runtime()
    torch.set_num_threads(1)
    trainers = {name: build_pathmamba_trainer(arguments.convnext, layout) for name, layout in STAGE_LAYOUTS.items()}
    trainers["U-Net"] = build_unet_trainer(arguments.resnet)
    dataset = open_dataset(DatasetOptions([DATA_DIRECTORY / "training"]))
    output_path = Path(tempfile.gettempdir(), "samples")
    split = load_samples(dataset, resolution_m=1.0, output_path=output_path, jobs=None, progress=ignore_progress)
    for name, trainer in trainers.items():
        train_for_duration(trainer, split.training, 60 * arguments.minutes)
        print_scores(name, trainer, split.validation)


if __name__ == "__main__":
    main()
