"""Run every benchmark except `training`, which requires the paths of pretrained backbones.

Each benchmark runs in its own process, so that it inherits no memory or threads from another.
"""

import subprocess
import sys

from benchmarks.timing import DATA_DIRECTORY

ARGUMENTS_BY_BENCHMARK = {
    "predict": [],
    "overhead": [],
    "paper": [],
    "gpu": [],
    "vectorize": [DATA_DIRECTORY / "training/deepglobe/train/labels", "--large"],
    "vector_io": [],
    "apls": [],
    "validation": [DATA_DIRECTORY / "training/deepglobe/train/labels"],
    "scale": [],
    "cleanup": [DATA_DIRECTORY / "training"],
    "conflation": [],
    "accuracy": [],
    "overlap": [],
    "robustness": [],
    "finetune": [],
}

if __name__ == "__main__":
    if not DATA_DIRECTORY.is_dir():
        sys.exit(f"{DATA_DIRECTORY}: data directory not found; see docs/benchmarks.md for its layout")
    exit_statuses = [
        subprocess.run([sys.executable, "-m", f"benchmarks.{name}", *arguments], check=False).returncode
        for name, arguments in ARGUMENTS_BY_BENCHMARK.items()
    ]
    sys.exit(any(exit_statuses))
