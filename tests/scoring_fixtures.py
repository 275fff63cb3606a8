"""Small road networks for the scoring tests, and functions that write them as vector files and masks.

A path is a list of (x, y) vertices.
"""

import json

import numpy as np
import rasterio
import shapely
from affine import Affine
from hypothesis import strategies as st
from PIL import Image
from pyproj import Transformer

from roadseg.metrics.segment_graph import SegmentGraph

UTM_EPSG = 32611
ORIGIN = np.array([660_000.0, 4_000_000.0])  # UTM coordinates of the upper left corner of TOWN
# Metres east and north of ORIGIN, in a 300 m square: a crossroads, and a side street with a bend.
TOWN = [
    [(0, -100), (120, -100), (220, -100), (300, -100)],
    [(120, 0), (120, -100), (120, -300)],
    [(220, -100), (220, -190), (280, -250)],
]
TOWN_WITH_GAP = [TOWN[0], [(120, 0), (120, -100), (120, -170)], [(120, -200), (120, -300)], TOWN[2]]


def make_lines(paths):
    return np.array([shapely.LineString(path) for path in paths], object)


def make_graph(paths):
    return SegmentGraph.from_lines(make_lines(paths))


def georeference_paths(paths, crs=4326, offset_m=(0, 0)):
    """Convert `paths` from metres relative to ORIGIN to coordinates in `crs`."""
    reproject = Transformer.from_crs(UTM_EPSG, crs, always_xy=True).transform
    return [np.column_stack(reproject(*(np.array(path) + ORIGIN + offset_m).T)).tolist() for path in paths]


def make_feature_collection(geometries, **foreign_members):
    features = [{"type": "Feature", "properties": {}, "geometry": geometry} for geometry in geometries]
    return {"type": "FeatureCollection", **foreign_members, "features": features}


def write_lines(output_path, paths, **foreign_members):
    """Write `paths` as GeoJSON and return `output_path`."""
    output_path.parent.mkdir(exist_ok=True)
    geometries = [{"type": "LineString", "coordinates": path} for path in paths]
    output_path.write_text(json.dumps(make_feature_collection(geometries, **foreign_members)))
    return output_path


def rasterize_paths(paths, pixel_size_m=1.0, extent_m=300, width_m=7):
    """Return a mask of 0 and 255. Point-in-polygon tests make it independent of any library's rasterization rules."""
    centres_m = (np.arange(round(extent_m / pixel_size_m)) + 0.5) * pixel_size_m
    surface = shapely.MultiLineString(paths).buffer(width_m / 2 + 0.01, cap_style="square", join_style="mitre")
    return shapely.contains_xy(surface, *np.meshgrid(centres_m, -centres_m)).astype(np.uint8) * 255


def write_mask(output_path, pixels, pixel_size_m=1.0, **profile):
    """Write a GeoTIFF at ORIGIN if `output_path` ends with .tif, and otherwise an image without georeferencing."""
    output_path.parent.mkdir(exist_ok=True)
    if output_path.suffix != ".tif":
        Image.fromarray(pixels).save(output_path, **profile)
        return output_path
    transform = Affine(pixel_size_m, 0, ORIGIN[0], 0, -pixel_size_m, ORIGIN[1])
    profile = {"crs": UTM_EPSG, "transform": transform, **profile}
    height, width = pixels.shape
    with rasterio.open(output_path, "w", width=width, height=height, count=1, dtype=pixels.dtype, **profile) as dataset:
        dataset.write(pixels, 1)
    return output_path


@st.composite
def generate_networks(draw, jitter_m=0.0):
    """Paths on a coarse lattice, so that shared vertices, crossings, overlaps, loops and duplicates are frequent."""
    lattice_points = st.tuples(st.integers(0, 5), st.integers(0, 5))
    paths = draw(st.lists(st.lists(lattice_points, min_size=2, max_size=6, unique=True), min_size=1, max_size=7))
    paths = [path + path[:1] * draw(st.booleans()) for path in paths]
    offsets_m = np.random.default_rng(draw(st.integers(0, 99))).uniform(-jitter_m, jitter_m, (6, 6, 2))
    return [[tuple(np.multiply(point, 31.0) + offsets_m[point]) for point in path] for path in paths]
