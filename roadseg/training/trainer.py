"""The training step, and the state that a checkpoint stores."""

import copy
from collections.abc import Collection

import torch
from torch import Tensor, nn

from roadseg.errors import RoadsegError
from roadseg.model.architectures import Architecture
from roadseg.model.devices import select_compute_dtype
from roadseg.model.nn.head import create_conv_bn_relu
from roadseg.model.nn.pathmamba import PathMamba
from roadseg.model.nn.upsample import upsample_bilinear
from roadseg.training.data.crops import Batch
from roadseg.training.distributed import average_gradients
from roadseg.training.losses import compute_direction_loss, compute_distillation_loss, compute_segmentation_loss
from roadseg.training.optimizer import MuonAdamW, is_muon_compatible
from roadseg.training.recipes import Recipe

_AUXILIARY_STAGE_INDEX = 2
_AUXILIARY_CHANNELS = 256
_LABEL_LOSS_WEIGHT_WITH_TEACHER = 0.5

# The prefixes of tensor names in checkpoints. Trainer's attributes may be renamed; the prefixes must not change.
_STORED_PREFIX_BY_ATTRIBUTE = {
    "model": "network",
    "averaged_model": "average",
    "auxiliary_head": "auxiliary",
    "direction_head": "direction",
    "optimizer": "optimiser",
}


def _get_stored_name(name: str) -> str:
    """Return the checkpoint name of the Trainer's tensor `name`: `model.head.x` is stored as `network.head.x`."""
    attribute, _, remainder = name.partition(".")
    return f"{_STORED_PREFIX_BY_ATTRIBUTE[attribute]}.{remainder}"


def _has_weight_decay(name: str, parameter: Tensor) -> bool:
    """Return False for biases, normalization parameters and the scan's state-space parameters."""
    return parameter.ndim > 1 and not name.endswith(("log_rate", "skip", "step_bias"))


def _list_float_tensors(model: nn.Module) -> list[Tensor]:
    return [tensor for tensor in model.state_dict().values() if tensor.is_floating_point()]


def _build_auxiliary_head(architecture: Architecture) -> nn.Module:
    input_channels = architecture.widths[_AUXILIARY_STAGE_INDEX]
    return nn.Sequential(
        create_conv_bn_relu(nn.Conv2d(input_channels, _AUXILIARY_CHANNELS, 3, padding=1, bias=False)),
        nn.Conv2d(_AUXILIARY_CHANNELS, len(architecture.outputs), 1),
    )


def _build_direction_head(architecture: Architecture) -> nn.Module:
    head = nn.Conv2d(architecture.head_width, 2, 1)
    nn.init.zeros_(head.weight)  # gradients through random weights would degrade pretrained features
    return head


class Trainer(nn.Module):
    """A model with its optimizer, its exponential moving average and the heads that only training uses."""

    def __init__(
        self, model: PathMamba, recipe: Recipe, pretrained_names: Collection[str], device: torch.device
    ) -> None:
        """`pretrained_names` lists the parameters of `model` to which `recipe.pretrained_lr_factor` applies."""
        super().__init__()
        self.recipe = recipe
        self.device = device
        self.step = 0  # number of completed steps
        self.model = model
        self.averaged_model = copy.deepcopy(model).requires_grad_(False).eval()
        self.auxiliary_head = _build_auxiliary_head(model.architecture) if recipe.auxiliary_loss_weight else None
        self.direction_head = _build_direction_head(model.architecture) if recipe.direction_loss_weight else None
        self.to(device)
        self._model_tensors = _list_float_tensors(model)
        self._averaged_tensors = _list_float_tensors(self.averaged_model)
        self.trainable_parameters = {
            name: parameter for name, parameter in self.named_parameters() if parameter.requires_grad
        }
        self.optimizer = self._build_optimizer(pretrained_names)

    def _build_optimizer(self, pretrained_names: Collection[str]) -> MuonAdamW:
        """Return an optimizer with one parameter group per combination of learning rate, decay and algorithm."""
        recipe = self.recipe
        muon_names = {
            f"{name}.weight" for name, module in self.named_modules() if recipe.use_muon and is_muon_compatible(module)
        }
        parameters_by_settings: dict[tuple[float, float, bool], list[Tensor]] = {}
        for name, parameter in self.trainable_parameters.items():
            lr_factor = recipe.pretrained_lr_factor if name.removeprefix("model.") in pretrained_names else 1.0
            weight_decay = recipe.weight_decay if _has_weight_decay(name, parameter) else 0.0
            parameters_by_settings.setdefault((lr_factor, weight_decay, name in muon_names), []).append(parameter)
        groups = [
            {"params": parameters, "lr_factor": lr_factor, "weight_decay": weight_decay, "use_muon": use_muon}
            for (lr_factor, weight_decay, use_muon), parameters in parameters_by_settings.items()
        ]
        return MuonAdamW(groups, fused=True)

    def run_step(self, seed: int, batch: Batch) -> float:
        """Run one optimization step on `batch` and return its loss. `seed` determines the model's random numbers."""
        recipe = self.recipe
        torch.manual_seed(seed)
        self.model.train()
        self.model.head.train(not recipe.freeze_batch_norm)  # only the head has batch norm
        with torch.autocast(
            self.device.type, torch.bfloat16, enabled=select_compute_dtype(self.device) == torch.bfloat16
        ):
            loss = self._compute_loss(batch)
        self.optimizer.zero_grad()
        loss.backward()
        average_gradients(self.trainable_parameters.values())
        parameters = list(self.trainable_parameters.values())
        gradient_norm = nn.utils.get_total_norm(
            [parameter.grad for parameter in parameters if parameter.grad is not None]
        )
        if not gradient_norm.isfinite():
            raise RoadsegError(
                f"training diverged at step {self.step + 1}; restart with --overwrite and a lower --learning-rate"
            )
        # The check above has just synchronized the device. Reading the loss after the update would do so again.
        loss_value = loss.item()
        if recipe.max_gradient_norm is not None and gradient_norm > recipe.max_gradient_norm:
            nn.utils.clip_grads_with_norm_(parameters, recipe.max_gradient_norm, gradient_norm)
        for group in self.optimizer.param_groups:
            group["lr"] = recipe.learning_rate * group["lr_factor"] * recipe.get_lr_factor(self.step)
        self.optimizer.step()
        self.step += 1
        self._update_averaged_model()
        return loss_value

    def _compute_loss(self, batch: Batch) -> Tensor:
        recipe, output_names = self.recipe, self.model.architecture.outputs
        features = self.model.extract_features(batch.pixels)
        fused_features = self.model.head.fuse_features(features)
        logits = self.model.head.compute_logits(fused_features)
        loss = compute_segmentation_loss(
            logits,
            output_names,
            batch,
            use_focal_loss=recipe.use_focal_loss,
            clamp_background_logits=recipe.clamp_background_logits,
        )
        if self.direction_head is not None:
            direction_loss = compute_direction_loss(self.direction_head(fused_features), batch)
            loss = loss + recipe.direction_loss_weight * direction_loss
        if self.auxiliary_head is not None:
            coarse_logits = self.auxiliary_head(features[_AUXILIARY_STAGE_INDEX])
            auxiliary_logits = upsample_bilinear(coarse_logits, logits.shape[2:])
            auxiliary_loss = compute_segmentation_loss(
                auxiliary_logits, output_names, batch, use_focal_loss=recipe.use_focal_loss
            )
            loss = loss + recipe.auxiliary_loss_weight * auxiliary_loss
        if batch.teacher is not None:
            loss = _LABEL_LOSS_WEIGHT_WITH_TEACHER * loss + compute_distillation_loss(
                logits, batch.teacher, batch.has_surface
            )
        return loss

    @torch.no_grad()
    def _update_averaged_model(self) -> None:
        # The time constant starts near 1 and grows, so that the initial weights do not dominate the average.
        time_constant = min(self.recipe.ema_steps, 1 + self.step / 10)
        torch._foreach_lerp_(self._averaged_tensors, self._model_tensors, 1 / time_constant)

    def get_checkpoint_tensors(self) -> dict[str, Tensor]:
        """Return the tensors of all modules and of the optimizer state, under their stored names."""
        tensors = {_get_stored_name(name): tensor for name, tensor in self.state_dict().items()}
        optimizer_prefix = _STORED_PREFIX_BY_ATTRIBUTE["optimizer"]
        for name, parameter in self.trainable_parameters.items():
            for state_key, tensor in self.optimizer.state[parameter].items():
                tensors[f"{optimizer_prefix}.{_get_stored_name(name)}.{state_key}"] = tensor
        return tensors

    def load_checkpoint_tensors(self, tensors: dict[str, Tensor], step: int) -> None:
        """Restore the state that `get_checkpoint_tensors` returned after `step` steps."""
        self.step = step
        self.load_state_dict({name: tensors[_get_stored_name(name)] for name in self.state_dict()})
        parameters = {_get_stored_name(name): parameter for name, parameter in self.trainable_parameters.items()}
        for stored_name, tensor in tensors.items():
            prefix, _, remainder = stored_name.partition(".")
            if prefix == _STORED_PREFIX_BY_ATTRIBUTE["optimizer"]:
                parameter_name, _, state_key = remainder.rpartition(".")
                self.optimizer.state[parameters[parameter_name]][state_key] = tensor.to(self.device)
