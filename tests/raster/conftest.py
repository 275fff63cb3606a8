import pytest
from raster_forms import VARIANT_WRITERS, generate_texture, open_scene_at_1m


@pytest.fixture(scope="session")
def scenes(tmp_path_factory):
    """The scene of `generate_texture()` in each variant, by name. A variant is written and opened on first access."""

    class SceneCache(dict):
        def __missing__(self, name):
            path = VARIANT_WRITERS[name](tmp_path_factory.mktemp(name) / "scene.tif", generate_texture())
            self[name] = open_scene_at_1m(path)
            return self[name]

    return SceneCache()
