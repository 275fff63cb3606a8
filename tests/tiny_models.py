"""A PathMamba architecture that is small enough for tests."""

from dataclasses import replace

from roadseg.model.architectures import ARCHITECTURES


def make_tiny_architecture(name="pathmamba-compact"):
    """Return the architecture `name` with every block type, shrunk so that it trains in seconds."""
    return replace(ARCHITECTURES[name], widths=(12, 16, 16, 16), stage_layouts=("m", "i", "ma", "m"), head_width=12)
