"""Time the paper-size PathMamba on one 1,024 px tile on the CPU, against the unoptimized float32 model.

python -m benchmarks.paper
"""

from benchmarks.timing import print_comparison, time_call
from roadseg.model.runtime_config import configure_runtime


def main() -> None:
    configure_runtime()  # must precede the import of torch

    import torch

    from benchmarks.unoptimized import create_unoptimized_model
    from roadseg.model.architectures import ARCHITECTURES
    from roadseg.model.devices import select_compute_dtype
    from roadseg.model.inference.predictor import optimize_model
    from roadseg.model.nn.pathmamba import PathMamba
    from roadseg.model.scan import fused, reference

    torch.manual_seed(0)
    device, model = torch.device("cpu"), PathMamba(ARCHITECTURES["pathmamba"])
    dtype = select_compute_dtype(device)
    optimized = optimize_model(model, device, dtype, fused.run_scan)
    baseline = create_unoptimized_model(model, reference.run_scan)
    tile = torch.randint(256, (1, 1024, 1024, 3), dtype=torch.uint8)
    with torch.inference_mode():
        roadseg_s, baseline_s = time_call(lambda: optimized(tile)), time_call(lambda: baseline(tile), repeats=1)
        crop = tile[:, :256, :256]
        expected = baseline(crop)
        relative_error = (optimized(crop) - expected).norm() / expected.norm()
    note = f"({dtype}, {torch.get_num_threads()} threads, relative error of logits {relative_error:.1g})"
    task = "Paper-size PathMamba, one 1,024 px tile"
    print_comparison(task, roadseg_s, "unoptimized with reference scan", baseline_s, note)


if __name__ == "__main__":
    main()
