"""The callback through which long-running functions report progress."""

from collections.abc import Callable

# Arguments: the label of the stage, the number of completed steps, and the total number of steps.
ProgressCallback = Callable[[str, int, int], None]


def ignore_progress(label: str, completed: int, total: int) -> None:
    """The default `ProgressCallback`, which does nothing."""
