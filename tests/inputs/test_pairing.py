from pathlib import Path

import pytest

from roadseg.inputs.pairing import FileIndex


def find_filenames(name, filenames, **options):
    return [path.name for path in FileIndex(map(Path, filenames), **options).find_matches(name)]


@pytest.mark.parametrize(
    ("name", "filenames", "expected"),
    [
        pytest.param("A_sat", ["a_mask.png", "ab_mask.png"], ["a_mask.png"], id="case and role suffix are ignored"),
        pytest.param("a", ["a.geojson", "a_mask.png"], ["a.geojson"], id="exact name precedes equal key"),
        pytest.param("a", ["a.roads.geojson", "a_gt.png"], ["a_gt.png"], id="label precedes output of exact name"),
        pytest.param("a_sat", ["a_mask.png", "a_sat.jpg"], ["a_mask.png"], id="label precedes imagery"),
        pytest.param("a", ["a.roads.geojson"], ["a.roads.geojson"], id="output matches if there is no label"),
        pytest.param("a", ["a.geojson", "a.png"], ["a.geojson", "a.png"], id="all ambiguous matches are returned"),
        pytest.param("b", ["a.png"], [], id="no match"),
    ],
)
def test_find_matches_applies_precedence(name, filenames, expected):
    assert find_filenames(name, filenames) == expected


def test_prefer_outputs_skips_other_files_of_the_scene():
    assert find_filenames("a", ["a.roads.geojson", "a.tif"], prefer_outputs=True) == ["a.roads.geojson"]
