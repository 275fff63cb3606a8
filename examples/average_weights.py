"""Average trained weights with the initial weights of their run. This is the last step in making the default weights.

python examples/average_weights.py START TRAINED OUTPUT
"""

import argparse
from dataclasses import replace
from pathlib import Path

from roadseg.model.weights.serialization import load_weights, save_weights
from roadseg.training.history import SCORE_PREFIXES


def average_weights(start_path: Path, trained_path: Path, output_path: Path) -> None:
    """Write the element-wise mean of two weights files to `output_path`, with the metadata of `trained_path`."""
    start_tensors = load_weights(start_path)[0].state_dict()
    model, metadata = load_weights(trained_path)
    model.load_state_dict({name: (tensor + start_tensors[name]) / 2 for name, tensor in model.state_dict().items()})
    # The run's loss and validation scores do not apply to the averaged weights.
    training = {key: value for key, value in metadata.training.items() if not key.startswith(("loss", *SCORE_PREFIXES))}
    save_weights(output_path, model, replace(metadata, training={**training, "averaged_with": start_path.name}))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("start", type=Path, help="weights file that the run was initialized from")
    parser.add_argument("trained", type=Path, help="weights file that the run produced")
    parser.add_argument("output", type=Path, help="weights file to write; must not exist")
    arguments = parser.parse_args()
    if arguments.output.exists():
        parser.error(f"{arguments.output} already exists")
    average_weights(arguments.start, arguments.trained, arguments.output)
