"""Extraction recovers the lines from which a mask was rasterized."""

import numpy as np
import pytest
import shapely
from affine import Affine
from drawn_roads import (
    draw_mask,
    extract_from_array,
    get_degrees,
    get_node_positions,
    get_total_length,
)
from pyproj import CRS, Geod

from roadseg.geo.grid import Grid
from roadseg.metrics.apls import compute_apls

FLIP_Y = (1, -1)  # converts between local metres, in which y points north, and pixel coordinates


def make_line(angle_degrees, length_px, centre=(150.2, 150.3)):
    half_vector = length_px / 2 * np.array([np.cos(np.radians(angle_degrees)), np.sin(np.radians(angle_degrees))])
    return shapely.LineString([centre - half_vector, centre + half_vector])


def get_pixel_lines(network):
    return shapely.transform(network.lines(), lambda xy: xy * FLIP_Y)


def make_ring(radius_px, centre=(100, 100)):
    return shapely.Point(centre).buffer(radius_px, quad_segs=64).exterior


@pytest.mark.parametrize("has_probabilities", [False, True])
@pytest.mark.parametrize("shape", [(1, 1), (1, 2), (40, 40)])
@pytest.mark.parametrize("pixel_count", [0, 1, 2])
def test_mask_of_up_to_two_pixels_has_no_roads(pixel_count, shape, has_probabilities):
    mask = np.zeros(shape, float if has_probabilities else bool)
    mask[shape[0] // 2, -3:][:pixel_count] = 1
    network = extract_from_array(mask, 5.0)
    assert len(network) == 0
    assert network.coordinates.shape == (0, 2)
    assert all(len(values) == 0 for values in network.attributes.values())


@pytest.mark.parametrize("size_px", [200, pytest.param(2500, marks=pytest.mark.slow)])
def test_solid_mask_has_no_roads(size_px):
    assert len(extract_from_array(np.ones((size_px, size_px), bool))) == 0


def test_roads_stay_connected_through_area_too_wide_to_thin():
    mask = draw_mask([[(0, 200), (400, 200)]], 7, (400, 400))
    mask[100:300, 100:300] = True
    assert get_degrees(extract_from_array(mask)) == [1, 1, 3, 3]


@pytest.mark.parametrize(("radius_px", "width_px"), [(15, 7), (20, 5), (40, 8), (70, 14)])
def test_isolated_ring_is_one_closed_edge(radius_px, width_px):
    network = extract_from_array(draw_mask([make_ring(radius_px)], width_px, (200, 200)))
    assert get_degrees(network) == [2]
    assert network.lines()[0].is_closed
    assert get_total_length(network) == pytest.approx(make_ring(radius_px).length, rel=0.02)


@pytest.mark.parametrize(("radius_px", "width_px"), [(10, 7), (12, 9), (20, 12), (30, 8), (40, 12)])
def test_roundabout_with_two_arms_has_four_edges(radius_px, width_px):
    lines = [make_ring(radius_px), [(0, 100), (100 - radius_px, 100)], [(100 + radius_px, 100), (200, 100)]]
    network = extract_from_array(draw_mask(lines, width_px, (200, 200)))
    assert get_degrees(network) == [1, 1, 3, 3]
    assert get_total_length(network) == pytest.approx(200 - 2 * radius_px + make_ring(radius_px).length, rel=0.02)
    assert np.hypot(*(get_node_positions(network, 3) - [(100 - radius_px, 100), (100 + radius_px, 100)]).T).max() < 2


@pytest.mark.parametrize("rotation_degrees", [0, 10, 20, 45, 70])
@pytest.mark.parametrize("angle_degrees", [20, 30, 45, 60, 90])
def test_oblique_crossing_is_one_junction(angle_degrees, rotation_degrees):
    network = extract_from_array(
        draw_mask([make_line(rotation_degrees, 260), make_line(rotation_degrees + angle_degrees, 260)], 12, (300, 300))
    )
    assert get_degrees(network) == [1, 1, 1, 1, 4]
    assert np.hypot(*(get_node_positions(network, 4)[0] - (150.2, 150.3))) < 2.5
    assert get_total_length(network) == pytest.approx(520, rel=0.02)


@pytest.mark.parametrize("rotation_degrees", [0, 25, 45])
@pytest.mark.parametrize("angle_degrees", [35, 60, 90])
def test_side_road_meets_main_road_on_its_centre_line(angle_degrees, rotation_degrees):
    side = shapely.LineString([(150.2, 150.3), make_line(rotation_degrees + angle_degrees, 240).coords[1]])
    network = extract_from_array(draw_mask([make_line(rotation_degrees, 260), side], 12, (300, 300)))
    assert get_degrees(network) == [1, 1, 1, 3]
    assert np.hypot(*(get_node_positions(network, 3)[0] - (150.2, 150.3))) < 2
    assert get_total_length(network) == pytest.approx(380, rel=0.02)


@pytest.mark.parametrize(("width_px", "expected"), [(1, [1, 1, 1, 1, 3, 3]), (7, [1, 1, 1, 1, 4])])
def test_t_junctions_3_px_apart_merge_only_if_roads_overlap(width_px, expected):
    lines = [[(0, 100.5), (200, 100.5)], [(99.5, 0), (99.5, 100.5)], [(102.5, 100.5), (102.5, 200)]]
    network = extract_from_array(draw_mask(lines, width_px, (200, 200)))
    assert get_degrees(network) == expected
    assert get_total_length(network) == pytest.approx(400, rel=0.02)


@pytest.mark.parametrize("pixel_size_m", [0.1, 0.5, 2.0])
@pytest.mark.parametrize("angle_degrees", [0, 30, 45, 55])
def test_wide_road_with_small_holes_is_one_edge(angle_degrees, pixel_size_m):
    line = make_line(angle_degrees, 600)
    mask = draw_mask([line], 36, (300, 300))
    rng = np.random.default_rng(angle_degrees)
    for row, column, size_px in rng.integers((0, 0, 1), (300, 300, 5), (300, 3)):
        mask[row : row + size_px, column : column + size_px] = False
    network = extract_from_array(mask, pixel_size_m)
    assert len(network) == 1
    assert get_total_length(network) / pixel_size_m == pytest.approx(
        shapely.clip_by_rect(line, 0, 0, 300, 300).length, rel=0.02
    )
    assert network.attributes["width_m"][0] / pixel_size_m == pytest.approx(36, abs=1)


@pytest.mark.parametrize(("hole_count", "max_hole_px"), [(1000, 4), (18_000, 1)])
@pytest.mark.slow
def test_wide_road_with_many_holes_is_one_edge(hole_count, max_hole_px):
    for angle_degrees in range(0, 91, 5):
        mask = draw_mask([make_line(angle_degrees, 600)], 36, (300, 300))
        for row, column, size_px in np.random.default_rng(angle_degrees).integers(
            (0, 0, 1), (300, 300, max_hole_px + 1), (hole_count, 3)
        ):
            mask[row : row + size_px, column : column + size_px] = False
        assert len(extract_from_array(mask, 0.5)) == 1, angle_degrees


@pytest.mark.parametrize("width_px", [3, 7, 12, 20])
def test_straight_road_is_accurate_at_every_angle(width_px):
    for angle_degrees in range(0, 180, 5):
        network = extract_from_array(draw_mask([make_line(angle_degrees, 240)], width_px, (300, 300)))
        assert len(network) == 1, angle_degrees
        assert get_total_length(network) == pytest.approx(240, rel=0.02), angle_degrees
        assert (
            shapely.distance(shapely.points(network.coordinates * FLIP_Y), make_line(angle_degrees, 300)).max() < 1.5
        ), angle_degrees
        assert len(network.coordinates) <= 6, angle_degrees
        assert network.attributes["width_m"][0] == pytest.approx(width_px, abs=0.75), angle_degrees


@pytest.mark.parametrize("width_px", [3, 7, 14, 24])
def test_road_with_square_caps_keeps_length_and_straight_ends(width_px):
    for angle_degrees in range(0, 180, 5):
        network = extract_from_array(
            draw_mask([make_line(angle_degrees, 200)], width_px, (300, 300), cap_style="flat"), 0.5
        )
        assert len(network) == 1, angle_degrees
        assert 2 * get_total_length(network) == pytest.approx(200, rel=0.02), angle_degrees
        assert (
            shapely.distance(shapely.points(network.coordinates * (2, -2)), make_line(angle_degrees, 200)).max() < 2
        ), angle_degrees


@pytest.mark.parametrize("width_px", [5, 7, 12, 36])
def test_rectangle_is_traced_over_its_full_length(width_px):
    mask = np.zeros((100, 200), bool)
    mask[30 : 30 + width_px, 40:160] = True
    assert extract_from_array(mask).lines()[0].bounds[::2] == pytest.approx((40, 160), abs=0.5)


def test_square_end_does_not_extend_into_adjacent_road():
    mask = np.zeros((200, 200), bool)
    mask[94:106, :100] = mask[:, 104:116] = True
    network = extract_from_array(mask, bridge=False)
    assert np.abs(get_node_positions(network, 1) - (100, 100)).max(axis=1).min() < 1


def test_roads_crossing_near_border_extend_straight_to_it():
    lines = [make_line(angle_degrees, 600, (100, 9)) for angle_degrees in (45, 135)]
    network = extract_from_array(draw_mask(lines, 7, (80, 200)))
    assert get_degrees(network) == [1, 1, 1, 1, 4]
    assert get_node_positions(network, 1) == pytest.approx(np.array([(29, 80), (91, 0), (109, 0), (171, 80)]), abs=1)


@pytest.mark.parametrize("has_nodata", [False, True])
@pytest.mark.parametrize("angle_degrees", [0, 20, 45, 60, 72, 110, 135])
def test_road_extends_straight_to_border(angle_degrees, has_nodata):
    line = make_line(angle_degrees, 900, (60.2, 200.3))
    area = shapely.box(25, 30, 95, 370) if has_nodata else shapely.box(0, 0, 120, 400)
    valid_mask = draw_mask([area], 0.01, (400, 120))
    network = extract_from_array(draw_mask([line], 13, (400, 120)), valid_mask=valid_mask)
    assert len(network) == 1
    assert shapely.hausdorff_distance(get_pixel_lines(network)[0], line & area) < 2.5
    assert shapely.distance(shapely.points(get_node_positions(network, 1)), area.exterior).max() < 0.5
    assert get_total_length(network) == pytest.approx((line & area).length, rel=0.02)


def test_road_along_raster_edge_is_kept():
    mask = np.zeros((100, 300), bool)
    mask[:6] = True
    assert get_total_length(extract_from_array(mask)) == pytest.approx(300, rel=0.02)


def test_mask_wider_than_65_536_px():
    network = extract_from_array(
        draw_mask([[(0, 15.5), (70_000, 15.5)], [(69_000.5, 15.5), (69_000.5, 60)]], 7, (60, 70_000))
    )
    assert get_degrees(network) == [1, 1, 1, 3]
    assert get_node_positions(network, 3)[0] == pytest.approx((69_000.5, 15.5), abs=0.5)
    assert get_total_length(network) == pytest.approx(70_044.5, abs=2)


def test_edge_of_150_000_px_is_traced():
    xs = (40.5, 1540.5)
    line = shapely.LineString([(x, 20.5 + 16 * row) for row in range(100) for x in (xs[::-1] if row % 2 else xs)])
    network = extract_from_array(draw_mask([line], 3, (1640, 1580)))
    assert len(network) == 1
    assert get_total_length(network) == pytest.approx(line.length, rel=0.02)


@pytest.mark.parametrize(("pitch_px", "width_px"), [(4, 1), (9, 3)])
@pytest.mark.slow
def test_grid_of_100_000_junctions_is_traced(pitch_px, width_px):
    size_px = 320 * pitch_px
    is_road = (np.arange(size_px) - pitch_px // 2 + width_px // 2) % pitch_px < width_px
    network = extract_from_array(is_road[:, None] | is_road, 0.5)
    assert get_degrees(network).count(4) >= 318**2 > 100_000
    assert get_total_length(network) == pytest.approx(320 * size_px, rel=0.02)


@pytest.mark.parametrize(("rotation_degrees", "size_px"), [(0, 560), (17, 800), (45, 800)])
def test_street_grid_scores_apls_of_0_99(rotation_degrees, size_px):
    streets = [[(-280, offset), (280, offset)] for offset in range(-220, 280, 110)]
    streets += [[(offset, -280), (offset, 280)] for offset in range(-250, 280, 83)]
    rotated = shapely.affinity.rotate(shapely.MultiLineString(streets), rotation_degrees, (0, 0))
    truth = shapely.get_parts(shapely.node(shapely.affinity.translate(rotated, size_px / 2, size_px / 2)))
    assert (
        compute_apls(get_pixel_lines(extract_from_array(draw_mask(truth, 7, (size_px, size_px)))), truth).apls >= 0.99
    )


@pytest.mark.parametrize(("rotation_degrees", "min_apls"), [(5, 0.99), (30, 0.99), (60, 0.99), (17, 0.96), (45, 0.96)])
def test_rotated_street_grid_clipped_by_raster_edge(rotation_degrees, min_apls):
    # The last two cases have crossings within a road width of the edge, which become bends or lose short arms.
    streets = [[(-900, offset), (900, offset)] for offset in range(-880, 900, 110)]
    streets += [[(offset, -900), (offset, 900)] for offset in range(-914, 900, 83)]
    rotated = shapely.affinity.rotate(shapely.MultiLineString(streets), rotation_degrees, (0, 0))
    streets = shapely.affinity.translate(rotated, 300, 300)
    truth = shapely.get_parts(shapely.node(streets & shapely.box(0, 0, 600, 600)))
    assert (
        compute_apls(get_pixel_lines(extract_from_array(draw_mask(streets.geoms, 7, (600, 600)))), truth).apls
        >= min_apls
    )


def test_curve_is_smooth():
    x = np.arange(20, 580)
    curve = shapely.LineString(np.column_stack([x, 100 + 50 * np.sin(x / 50)]))
    network = extract_from_array(draw_mask([curve], 7, (200, 600)))
    headings = np.unwrap(np.arctan2(*np.diff(network.coordinates, axis=0).T[::-1]))
    assert np.degrees(np.abs(np.diff(headings))).max() < 25
    assert shapely.distance(shapely.points(network.coordinates * FLIP_Y), curve).max() < 1


def test_widths_are_measured_on_surface_band():
    lines = [[(0, 50), (300, 60)], [(0, 150), (300, 130)]]
    surface = draw_mask(lines[:1], 24, (200, 300)) | draw_mask(lines[1:], 10, (200, 300))
    network = extract_from_array(0.8 * draw_mask(lines, 14, (200, 300)), 0.5, surface=surface)
    assert network.attributes["width_m"] == pytest.approx([12, 5], abs=0.3)
    assert network.attributes["confidence"] == pytest.approx([0.8, 0.8], abs=0.01)


@pytest.mark.parametrize("angle_degrees", [0, 30, 90])
def test_widths_and_lengths_are_correct_for_non_square_pixels(angle_degrees):
    grid = Grid(600, 300, Affine(9e-6, 0, 10, 0, -9e-6, 60), CRS(4326))  # pixels of 0.5 m by 1 m
    road = shapely.affinity.scale(
        make_line(angle_degrees, 240).buffer(5), *(1 / np.array(grid.pixel_size_m)), origin=(0, 0)
    )
    network = extract_from_array(draw_mask([road], 0.01, (300, 600)), grid=grid)
    assert Geod(ellps="WGS84").geometry_length(network.lines()[0]) == pytest.approx(240, rel=0.02)
    assert network.attributes["width_m"] == pytest.approx([10], abs=0.6)


@pytest.mark.parametrize("linear_transform", [Affine.scale(1, 1), Affine.rotation(35) @ Affine.scale(1, -1)])
def test_south_up_and_rotated_grids_give_same_network(linear_transform):
    mask = draw_mask([make_line(10, 260), make_line(70, 260)], 9, (300, 300))
    grid = Grid(300, 300, Affine.translation(500_000, 4_000_000) @ linear_transform, CRS(32611))
    expected = grid.to_world(extract_from_array(mask).coordinates * FLIP_Y)
    # UTM's scale factor is not 1, so a distance threshold can include one more pixel than on the local grid.
    assert extract_from_array(mask, grid=grid).coordinates == pytest.approx(expected, abs=0.25)
