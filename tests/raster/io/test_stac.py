"""STAC items as scenes."""

import json

import numpy as np
import pystac
import pytest
from raster_forms import generate_texture, open_scene_at_1m, read_full_raster, write_raster
from raster_server import SIGNATURE, USER_INFO, serve_directory

from roadseg.errors import InputError
from roadseg.raster.io.stac import resolve_stac_asset

THUMBNAIL = {"href": "thumbnail.png", "type": "image/png", "roles": ["thumbnail"]}
METADATA = {"href": "metadata.xml", "roles": ["metadata"]}


def write_item(path, **assets):
    properties = {"datetime": "2020-01-01T00:00:00Z"}
    item = {"type": "Feature", "stac_version": "1.1.0", "id": "item", "geometry": None, "properties": properties}
    path.parent.mkdir(exist_ok=True, parents=True)
    path.write_text(json.dumps(item | {"links": [], "assets": assets}))
    return path


def test_item_by_path_object_or_url_matches_its_asset(tmp_path, scenes):
    write_raster(tmp_path / "a b.tif", generate_texture())
    path = write_item(tmp_path / "items/item.json", visual={"href": "../a%20b.tif"}, thumbnail=THUMBNAIL)
    write_item(tmp_path / "collections/c/items/id", image={"href": "../../../a b.tif"})
    write_item(tmp_path / "items/s3.json", image={"href": "../a b.tif"})
    with serve_directory(tmp_path) as url:
        for item in (
            path,
            pystac.Item.from_file(path),
            f"{url}/items/item.json?{SIGNATURE}",
            url.replace("://", f"://{USER_INFO}@") + "/collections/c/items/id",
            "s3://bucket/items/s3.json",
        ):
            assert np.array_equal(read_full_raster(open_scene_at_1m(item))[0], read_full_raster(scenes["clean"])[0])
        write_item(tmp_path / "local.json", visual={"href": (tmp_path / "a b.tif").as_uri()})
        with pytest.raises(InputError, match="is remote, but its asset"):
            open_scene_at_1m(f"{url}/local.json?{SIGNATURE}")


@pytest.mark.parametrize(
    ("assets", "asset_key"),
    [
        ({"image": {"href": "a.tif"}, "thumbnail": THUMBNAIL, "metadata": METADATA}, None),
        ({"data": {"href": "b.tif"}, "rgb": {"href": "a.tif", "roles": ["data", "visual"]}}, None),
        ({"visual": {"href": "b.tif"}, "pan": {"href": "a.tif"}}, "pan"),
    ],
)
def test_asset_is_selected(tmp_path, assets, asset_key):
    assert resolve_stac_asset(write_item(tmp_path / "item.json", **assets), asset_key) == str(tmp_path / "a.tif")


@pytest.mark.parametrize("asset_key", [None, "missing"])
def test_unclear_asset_lists_the_choices(tmp_path, asset_key):
    path = write_item(tmp_path / "item.json", pan={"href": "a.tif"}, ms={"href": "b.tif"}, metadata=METADATA)
    with pytest.raises(InputError, match="one of 'pan', 'ms' with --asset"):
        resolve_stac_asset(path, asset_key)


@pytest.mark.parametrize(
    "text",
    ["", "[]", "[" * 100_000, '{"type": "Catalog"}', '{"type": "Feature", "assets": {"visual": {"href": 1}}}'],
    ids=["empty", "list", "nested", "catalog", "numeric_href"],
)
def test_invalid_item_is_rejected(tmp_path, text):
    (tmp_path / "item.json").write_text(text)
    with pytest.raises(InputError, match=r"item\.json: "):
        resolve_stac_asset(tmp_path / "item.json")
