"""The `roadseg train` command."""

from pathlib import Path
from typing import Annotated, Any

import typer

from roadseg.cli import console, mask_options, options
from roadseg.cli.options import INPUT_PANEL, check_distance, check_positive, check_threshold, define_option
from roadseg.common.output_paths import parse_output_path
from roadseg.errors import UsageError
from roadseg.model.architectures import ARCHITECTURES, SCAN_PATTERNS

_MODEL_PANEL = "Model"
_HYPERPARAMETER_PANEL = "Hyperparameters"

EPILOG = options.format_examples(
    ("Fine-tune the bundled weights:", "roadseg train chips/ --val other_chips/ -o town.safetensors"),
    ("Use one scene and a vector file of road centre lines:", "roadseg train county.tif --labels roads.gpkg"),
    ("Train from random weights, or resume that run:", "roadseg train data/ --init none --resume"),
    (
        "Distill a larger model, also on imagery without labels:",
        "roadseg train data/ scenes/ --teacher large.safetensors",
    ),
    ("Write a pack, to train on another machine:", "roadseg train data/ --pack -o samples.pack"),
)


def _resolve_output_path(output: str | None, default_name: str) -> Path:
    """Return the file that `-o` specifies, which must have the extension of `default_name`."""
    location = parse_output_path(output)
    path = location.file or location.directory / default_name
    expected_suffix = Path(default_name).suffix
    if path.suffix != expected_suffix:
        raise UsageError(f"-o must be FILE{expected_suffix} or a directory as DIR/, got {output!r}")
    return path


def _format_pack_summary(result: dict[str, Any]) -> str:
    size_mb = result["pack"].stat().st_size / 1e6
    counts = f"{result['training']} training and {result['validation']} validation samples"
    return f"{result['pack']}: {counts}, {size_mb:.1f} MB"


def _format_training_summary(result: dict[str, Any]) -> str:
    from roadseg.training.history import APLS_PREFIX, IOU_PREFIX, get_scores

    parts = [f"{result['weights']}: step {result['step']} of {result['steps']}"]
    for column, score in get_scores(result).items():
        metric, prefix = ("IoU", IOU_PREFIX) if column.startswith(IOU_PREFIX) else ("APLS", APLS_PREFIX)
        rows = {"start": result["initial_scores"], "last": result["last_scores"]}
        others = ", ".join(f"{name} {row[column]:.3f}" for name, row in rows.items() if column in row)
        parts.append(f"{metric} {score:.3f} on {column.removeprefix(prefix)}" + (f" ({others})" if others else ""))
    return ", ".join(parts)


def train(
    data: Annotated[
        list[Path],
        typer.Argument(help="Training data: directories of imagery with masks or road lines, images, or one pack."),
    ],
    validation_paths: Annotated[
        list[Path] | None,
        define_option(
            "--val",
            metavar="DATA",
            help="Validation data; repeatable. Default: the val/ directory of DATA, or else a held-out part of DATA.",
        ),
    ] = None,
    output: Annotated[
        str | None,
        define_option(
            "-o",
            "--output",
            metavar="PATH",
            help="Output file or directory. Default: weights.safetensors, or samples.pack with --pack.",
        ),
    ] = None,
    resume: Annotated[
        bool, define_option("--resume", help="Continue from the output's checkpoint, if there is one.")
    ] = False,
    overwrite: options.Overwrite = False,
    pack: Annotated[
        bool,
        define_option(
            "--pack",
            panel=INPUT_PANEL,
            help="Instead of training, write the samples to one compressed file for training on another machine.",
        ),
    ] = False,
    include_unlabelled: Annotated[
        bool,
        define_option(
            "--unlabelled",
            panel=INPUT_PANEL,
            help="With --pack, include imagery without labels, for use with --teacher.",
        ),
    ] = False,
    labels_path: Annotated[
        Path | None,
        define_option(
            "--labels",
            metavar="PATH",
            panel=INPUT_PANEL,
            help="One label file for all images, or a directory of label files that are matched by name.",
        ),
    ] = None,
    mask_kind: Annotated[
        str,
        define_option(
            "--mask-kind", metavar="KIND", panel=INPUT_PANEL, help="What the label masks mark: surface or centreline."
        ),
    ] = "surface",
    pixel_size_m: options.PixelSize = None,
    bands: options.Bands = None,
    road_class: mask_options.RoadClasses = None,
    layer: options.Layer = None,
    init: Annotated[
        str | None,
        define_option(
            "--init",
            metavar="FILE",
            panel=_MODEL_PANEL,
            help="Initial weights: roadseg weights, a ConvNeXt or VMamba checkpoint, or 'none' for random weights. "
            "Default: the bundled weights.",
        ),
    ] = None,
    teacher_path: Annotated[
        Path | None,
        define_option(
            "--teacher",
            metavar="FILE",
            panel=_MODEL_PANEL,
            help="roadseg weights to distill. They model-label the training images, which then need no labels.",
        ),
    ] = None,
    architecture_name: Annotated[
        str | None,
        define_option(
            "--arch",
            metavar="NAME",
            panel=_MODEL_PANEL,
            help=f"Model architecture: {', '.join(ARCHITECTURES)}. Default: that of --init, or pathmamba-compact.",
        ),
    ] = None,
    stage_layouts: Annotated[
        str | None,
        define_option(
            "--blocks",
            metavar="LAYOUT",
            panel=_MODEL_PANEL,
            help="Token mixer of each block in the four stages, such as mm,mm,mama,ii: "
            "m is Mamba, a is attention and i is none.",
        ),
    ] = None,
    scan_pattern: Annotated[
        str | None,
        define_option(
            "--scan-pattern",
            metavar="NAME",
            panel=_MODEL_PANEL,
            help=f"Token order of the Mamba blocks: {', '.join(SCAN_PATTERNS)}. Default: that of --init, or cross.",
        ),
    ] = None,
    resolution_m: Annotated[
        float | None,
        define_option(
            "--resolution",
            metavar="METRES",
            min=0.1,
            max=10,
            callback=check_distance,
            panel=_MODEL_PANEL,
            help="Ground resolution of the model in m/px, for training and prediction. Default: that of --init, or 1.",
        ),
    ] = None,
    threshold: Annotated[
        float | None,
        define_option(
            "--threshold",
            metavar="T",
            callback=check_threshold,
            panel=_MODEL_PANEL,
            help="Minimum probability of a road pixel, used in validation and stored in the weights. "
            "Default: that of --init, or 0.5.",
        ),
    ] = None,
    recipe_name: Annotated[
        str | None,
        define_option(
            "--recipe",
            metavar="NAME",
            panel=_HYPERPARAMETER_PANEL,
            help="Hyperparameter preset: finetune, full, distill or paper. "
            "Default: finetune if --init provides every parameter, else full.",
        ),
    ] = None,
    step_count: Annotated[
        int | None,
        define_option(
            "--steps",
            metavar="N",
            min=1,
            panel=_HYPERPARAMETER_PANEL,
            help="Number of optimizer steps. Default: set by --recipe.",
        ),
    ] = None,
    batch_size: Annotated[
        int | None,
        define_option(
            "--batch",
            metavar="N",
            min=2,
            panel=_HYPERPARAMETER_PANEL,
            help="Batch size: crops per step in each process. Default: set by --recipe.",
        ),
    ] = None,
    crop_px: Annotated[
        int | None,
        define_option(
            "--crop",
            metavar="PIXELS",
            min=32,
            max=4096,
            panel=_HYPERPARAMETER_PANEL,
            help="Side of the square training crops, a multiple of 32. Default: set by --recipe.",
        ),
    ] = None,
    learning_rate: Annotated[
        float | None,
        define_option(
            "--learning-rate",
            metavar="RATE",
            callback=check_positive,
            panel=_HYPERPARAMETER_PANEL,
            help="Peak learning rate, reached after warmup. Default: set by --recipe.",
        ),
    ] = None,
    holdout_fraction: Annotated[
        float | None,
        define_option(
            "--holdout",
            metavar="FRACTION",
            panel=_HYPERPARAMETER_PANEL,
            help="Fraction of DATA to validate on if there is no validation data, from 0 to 0.5. "
            "Default: set by --recipe.",
        ),
    ] = None,
    seed: Annotated[
        int | None,
        define_option(
            "--seed",
            metavar="N",
            min=0,
            max=2**32 - 1,
            panel=_HYPERPARAMETER_PANEL,
            help="Random seed for initialization, sampling and augmentation. Default: 0.",
        ),
    ] = None,
    device_name: options.Device = "auto",
    jobs: options.Jobs = None,
    json: options.Json = False,
    quiet: options.Quiet = False,
    verbose: options.Verbose = False,
) -> None:
    """Train or fine-tune the model on your own imagery and labels."""
    console.configure_logging(quiet=quiet, verbose=verbose)
    output_path = _resolve_output_path(output, "samples.pack" if pack else "weights.safetensors")
    band_numbers = options.parse_bands(bands)

    from roadseg.model.runtime_config import configure_runtime

    configure_runtime()  # must run before torch is imported

    from roadseg.pipeline.train import TrainingOptions, create_pack, train_model
    from roadseg.training.data.samples import DatasetOptions

    dataset_options = DatasetOptions(
        training_paths=data,
        validation_paths=validation_paths or (),
        labels_path=labels_path,
        bands=band_numbers,
        pixel_size_m=pixel_size_m,
        mask_kind=mask_kind,
        road_class=mask_options.parse_road_classes(road_class),
        layer=layer,
        allow_unlabelled=include_unlabelled,
    )
    recipe_fields = {
        "step_count": step_count,
        "batch_size": batch_size,
        "crop_px": crop_px,
        "learning_rate": learning_rate,
        "holdout_fraction": holdout_fraction,
        "seed": seed,
    }
    training_options = TrainingOptions(
        architecture_name=architecture_name,
        stage_layouts=stage_layouts,
        scan_pattern=scan_pattern,
        init=init,
        recipe_name=recipe_name,
        recipe_overrides={name: value for name, value in recipe_fields.items() if value is not None},
        threshold=threshold,
        resolution_m=resolution_m,
        teacher_path=teacher_path,
    )
    if include_unlabelled and not (pack or teacher_path):
        raise UsageError("--unlabelled applies only to --pack; to train on imagery without labels, pass --teacher")
    if pack and (resume or training_options != TrainingOptions(resolution_m=resolution_m)):
        raise UsageError(
            "--pack does not train; omit --resume, the hyperparameters and the model options other than --resolution"
        )

    result: dict[str, Any] | None
    with console.show_progress() as progress:
        if pack:
            result = create_pack(
                dataset_options,
                output_path,
                resolution_m=resolution_m,
                jobs=jobs,
                overwrite=overwrite,
                progress=progress,
            )
        else:
            result = train_model(
                dataset_options,
                training_options,
                output_path,
                device_name=device_name,
                jobs=jobs,
                resume=resume,
                overwrite=overwrite,
                progress=progress,
            )
    if result is None:  # under torchrun, only rank 0 reports
        return
    if json:
        console.print_json(result)
    elif not quiet:
        summary = _format_pack_summary(result) if pack else _format_training_summary(result)
        console.print_line(console.sanitize_line(summary))
