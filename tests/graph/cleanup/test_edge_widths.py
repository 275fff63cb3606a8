"""Widths of edges that lie partly or wholly within junctions."""

import pytest
from drawn_roads import draw_mask, extract_from_array


@pytest.mark.parametrize("gap_m", [8, 12, 30])
def test_overpass_between_two_carriageways_has_width_of_its_road(gap_m):
    carriageways = [[(0, y), (300, y)] for y in (100, 100 + 20 + gap_m)]
    mask = draw_mask(carriageways, 20, (300, 300)) | draw_mask([[(150, 0), (150, 300)]], 12, (300, 300))
    network = extract_from_array(mask)
    for line, width_m in zip(network.lines(), network.attributes["width_m"], strict=True):
        if abs(line.centroid.x - 150) < 5:
            assert width_m == pytest.approx(12, abs=1)
