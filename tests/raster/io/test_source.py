"""Opening files and URLs. Each error is one line that names the file, the problem and the remedy."""

import pickle
import traceback
import zipfile

import numpy as np
import pytest
from affine import Affine
from raster_forms import (
    UTM_TRANSFORM,
    VARIANT_WRITERS,
    format_vrt_band,
    generate_texture,
    open_scene_at_1m,
    read_full_raster,
    write_raster,
    write_vrt,
)
from raster_server import SIGNATURE, USER_INFO, serve_directory
from rasterio.windows import Window

from roadseg.common.source_names import get_display_name
from roadseg.errors import InputError, UsageError
from roadseg.raster.imagery.scene import open_scene
from roadseg.raster.io.source_factory import open_source
from roadseg.raster.masks.reader import open_mask

RGB = generate_texture()


def get_input_error(source, **options):
    """Return the message of the InputError that reading `source` raises, after checking its format."""
    with pytest.raises(InputError) as exception_info:
        read_full_raster(open_scene([source], resolution_m=1, **options))
    message = str(exception_info.value)
    assert message.startswith(get_display_name(source))
    assert "; " in message
    assert "\n" not in message
    assert "SECRET" not in "".join(traceback.format_exception(exception_info.value))
    return message


def test_non_raster_files_are_rejected(tmp_path):
    (tmp_path / "empty.tif").touch()
    (tmp_path / "text.tif").write_text("<html>Not found</html>")
    assert "no such file" in get_input_error(tmp_path / "missing.tif")
    assert "is empty" in get_input_error(tmp_path / "empty.tif")
    assert "is not a raster" in get_input_error(tmp_path / "text.tif")
    assert "is a directory" in get_input_error(tmp_path)


@pytest.mark.parametrize("kept_fraction", [0.001, 0.6, 0.97])
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("striped.tif", {}),
        ("tiled.tif", {"tiled": True, "compress": "deflate"}),
        ("cog.tif", {"driver": "COG", "compress": "jpeg"}),
        ("image.png", {}),
        ("image.jpg", {}),
        ("image.jp2", {}),
    ],
)
def test_truncated_files_are_rejected(tmp_path, capfd, name, options, kept_fraction):
    path = write_raster(tmp_path / name, RGB, **options)
    data = path.read_bytes()
    path.write_bytes(data[: max(40, int(len(data) * kept_fraction))])
    assert "damaged or truncated" in get_input_error(path, pixel_size_m=1)
    assert not capfd.readouterr().err


def test_vrt_with_missing_source_names_the_source(tmp_path):
    path = VARIANT_WRITERS["vrt_mosaic"](tmp_path / "scene.tif", RGB)
    (tmp_path / "tile_0_100.tif").unlink()
    assert "tile_0_100.tif" in get_input_error(path)


def test_missing_or_invalid_georeferencing_is_rejected(tmp_path):
    plain = write_raster(tmp_path / "plain.tif", RGB, None, None)
    assert "--pixel-size" in get_input_error(plain)
    assert "has a geotransform but no CRS" in get_input_error(
        write_raster(tmp_path / "no_crs.tif", RGB, UTM_TRANSFORM, None)
    )
    assert "not a valid location on Earth" in get_input_error(
        write_raster(tmp_path / "metres.tif", RGB, UTM_TRANSFORM, "EPSG:4326")
    )
    with pytest.raises(UsageError, match="to 100 metres"):
        open_scene([plain], resolution_m=1, pixel_size_m=0)


def test_geotransform_in_degrees_without_crs_defaults_to_wgs84(tmp_path, caplog):
    path = write_raster(tmp_path / "scene.tif", RGB, Affine(1e-5, 0, 15, 0, -1e-5, 60), None)
    assert open_scene([path], resolution_m=1).grid.crs.to_epsg() == 4326
    assert "WGS 84" in caplog.text


def test_coarse_imagery_requires_allow_coarse(tmp_path):
    path = write_raster(tmp_path / "coarse.tif", RGB, UTM_TRANSFORM @ Affine.scale(4))
    assert "--allow-coarse" in get_input_error(path)
    assert read_full_raster(open_scene([path], resolution_m=1, allow_coarse=True))[1].all()


def test_oversized_raster_is_rejected_unless_cropped(tmp_path):
    path = write_vrt(tmp_path / "huge.vrt", 6_000_000, 6_000_000)
    assert "exceeds the limit of 5,000,000" in get_input_error(path)
    with pytest.raises(InputError, match="exceeds the limit"):
        open_mask([path])
    assert open_scene([path], resolution_m=1, bounds=(500_000, 6_651_900, 500_100, 6_652_000)).native_grid.width == 100
    assert "exceeds the limit" in get_input_error(write_vrt(tmp_path / "absurd.vrt", 2_000_000_000, 2_000_000_000))


def test_file_name_with_special_characters_opens(tmp_path):
    path = write_raster(tmp_path / "scene.tif", RGB).rename(tmp_path / "a?b #1 é!.TIF")
    assert read_full_raster(open_scene([str(path)], resolution_m=1))[1].all()


@pytest.mark.slow
def test_signed_url_retries_failed_requests_and_redacts_signature(tmp_path, caplog, capfd):
    caplog.set_level("DEBUG", "roadseg")
    for name in ("a.tif", "b.tif"):
        path = write_raster(tmp_path / name, RGB, driver="COG", blocksize=128)
    with serve_directory(tmp_path) as url:
        (tmp_path / "failures.txt").write_text("503 drop")
        scene = open_scene([f"{url}/a.tif?{SIGNATURE}"], resolution_m=1)
        assert np.array_equal(read_full_raster(scene)[0], read_full_raster(open_scene([path], resolution_m=1))[0])
        assert not (tmp_path / "failures.txt").read_text()
        assert "SECRET" not in str(scene.get_summary())

        assert "HTTP 403" in get_input_error(f"{url}/a.tif?{SIGNATURE}-EXPIRED")
        (tmp_path / "failures.txt").write_text("403 " * 100)
        assert "download failed" in get_input_error(f"{url}/b.tif?{SIGNATURE}")
    assert "SECRET" not in caplog.text + capfd.readouterr().err


def test_url_fingerprint_changes_with_etag(tmp_path):
    path = write_raster(tmp_path / "scene.tif", RGB, driver="COG")
    with serve_directory(tmp_path) as url:
        scene = open_scene([f"{url}/scene.tif?{SIGNATURE}"], resolution_m=1)
        original = scene.compute_fingerprint()
        assert scene.compute_fingerprint() == original
        path.write_bytes(path.read_bytes()[:-1] + b"x")
        assert scene.compute_fingerprint() != original


def test_degrees_labelled_as_metres_are_rejected(tmp_path):
    assert "labelled as metres" in get_input_error(
        write_raster(tmp_path / "scene.tif", RGB, Affine(5e-6, 0, 15, 0, -5e-6, 60))
    )


@pytest.mark.slow
def test_server_without_range_support_and_vrt_with_expired_url_are_rejected(tmp_path):
    write_raster(tmp_path / "no_ranges.tif", RGB)
    with serve_directory(tmp_path) as url:
        assert "download it first" in get_input_error(f"{url}/no_ranges.tif?{SIGNATURE}")
        member = f"<SimpleSource><SourceFilename>/vsicurl/{url}/no_ranges.tif?expired</SourceFilename></SimpleSource>"
        path = write_vrt(tmp_path / "a.vrt", 9, 9, f'<VRTRasterBand dataType="Byte" band="1">{member}</VRTRasterBand>')
        assert "refers to a URL" in get_input_error(path)


def test_unreadable_directory_reports_permissions(tmp_path, monkeypatch):
    def deny_access(path, **_):  # mocked, because directory permissions do not apply to root
        raise PermissionError

    with monkeypatch.context() as patch:
        patch.setattr("pathlib.Path.stat", deny_access)
        with pytest.raises(InputError, match="permissions"):
            open_scene([tmp_path / "locked/a.tif"], resolution_m=1)


def test_vrt_with_mixed_band_types_is_read(tmp_path, scenes):
    write_raster(tmp_path / "rgb.tif", RGB)
    bands = [format_vrt_band(n, dtype, "rgb.tif", n) for n, dtype in enumerate(("Byte", "UInt16", "Byte"), 1)]
    scene = open_scene_at_1m(write_vrt(tmp_path / "mixed.vrt", 300, 240, "".join(bands)))
    assert np.array_equal(read_full_raster(scene)[0], read_full_raster(scenes["clean"])[0])


def test_fingerprint_changes_with_archives_and_nested_vrts(tmp_path):
    write_vrt(tmp_path / "inner.vrt", 300, 240, format_vrt_band(1, "Byte", "a.tif"))
    outer = write_vrt(tmp_path / "outer.vrt", 300, 240, format_vrt_band(1, "Byte", "inner.vrt"))
    fingerprints = []
    for compress in ("none", "lzw"):
        with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
            archive.write(write_raster(tmp_path / "a.tif", RGB, compress=compress), "a.tif")
        fingerprints.append(
            [open_source(name).get_fingerprint() for name in (outer, f"/vsizip/{tmp_path}/a.zip/a.tif")]
        )
    assert all(before != after for before, after in zip(*fingerprints, strict=True))


@pytest.mark.parametrize("pixel_size_m", [1e-6, 10_000, 1e300, np.nan])
def test_pixel_size_beyond_limits_is_rejected(tmp_path, pixel_size_m):
    with pytest.raises(UsageError, match=r"from 0\.001 to 100 metres"):
        open_mask([write_raster(tmp_path / "plain.tif", RGB[0], None, None)], pixel_size_m=pixel_size_m)


def test_georeferenced_pixel_size_beyond_limit_is_rejected(tmp_path):
    path = write_raster(tmp_path / "scene.tif", RGB, UTM_TRANSFORM @ Affine.scale(1000))
    assert "limit of 100 m/px" in get_input_error(path, allow_coarse=True)


def test_internal_mask_applies_to_overviews_that_lack_one(tmp_path):
    fine, valid_mask = RGB.repeat(4, axis=1).repeat(4, axis=2), np.ones((960, 1200), bool)
    valid_mask[200:600, 400:800] = False
    transform = UTM_TRANSFORM @ Affine.scale(0.25)
    path = write_raster(tmp_path / "scene.tif", fine, transform, mask=valid_mask)
    write_raster(tmp_path / "scene.tif.ovr", fine[:, ::2, ::2], transform, driver="GTiff")
    scene = open_scene_at_1m(path)
    assert "overview" in scene.get_summary()["resampling"]
    assert np.array_equal(read_full_raster(scene)[1], valid_mask[::4, ::4])


def test_file_that_changes_during_reading_is_rejected(tmp_path):
    scene = open_scene_at_1m(path := write_raster(tmp_path / "scene.tif", RGB))
    read_full_raster(scene)
    write_raster(path, RGB[:, ::-1])
    for function in (lambda: read_full_raster(scene), pickle.loads(pickle.dumps(scene)).check_unchanged):
        with pytest.raises(InputError, match="changed while it was being read"):
            function()


def test_changed_source_of_vrt_is_detected(tmp_path):
    scene = open_scene_at_1m(VARIANT_WRITERS["vrt_mosaic"](tmp_path / "scene.tif", RGB))
    scene.check_unchanged()
    write_raster(tmp_path / "tile_0_0.tif", RGB)
    with pytest.raises(InputError, match="changed while it was being read"):
        scene.check_unchanged()


def write_remote_vrt(path, url):
    source = f"<SimpleSource><SourceFilename>/vsicurl/{url}</SourceFilename></SimpleSource>"
    return write_vrt(path, 300, 240, f'<VRTRasterBand dataType="Byte" band="1">{source}</VRTRasterBand>')


def test_changed_url_is_not_read_from_cache(tmp_path):
    window = Window(0, 0, 300, 240)
    with serve_directory(tmp_path) as url:
        for location in (f"{url}/a.tif?{SIGNATURE}", write_remote_vrt(tmp_path / "a.vrt", f"{url}/a.tif?{SIGNATURE}")):
            write_raster(tmp_path / "a.tif", RGB[0])
            source = open_source(location)
            assert np.array_equal(source.read((1,), window), RGB[:1])
            write_raster(tmp_path / "a.tif", RGB[1])
            assert np.array_equal(pickle.loads(pickle.dumps(source)).read((1,), window), RGB[1:2])  # as on a worker
            write_raster(tmp_path / "a.tif", RGB[2])
            assert np.array_equal(open_source(location).read((1,), window), RGB[2:])
            if source.is_remote:
                with pytest.raises(InputError, match="changed while it was being read"):
                    source.check_unchanged()


@pytest.mark.parametrize("failure", ["503", "drop"])
def test_remote_source_of_vrt_is_retried(tmp_path, failure):
    write_raster(tmp_path / "a.tif", RGB[0])
    with serve_directory(tmp_path) as url:
        source = open_source(write_remote_vrt(tmp_path / "a.vrt", f"{url}/a.tif?{SIGNATURE}"))
        for name in ("failures.txt", "failures_any.txt"):
            (tmp_path / name).write_text(failure)
        assert np.array_equal(source.read((1,), Window(0, 0, 300, 240)), RGB[:1])
    assert not (tmp_path / "failures.txt").read_text()


def test_url_with_password_and_special_characters_is_read(tmp_path):
    write_raster(tmp_path / "scene.tif", RGB).rename(tmp_path / "a b;é!.tif")
    with serve_directory(tmp_path) as url:
        for prefix in (url.replace("://", f"://{USER_INFO}@"), "s3://bucket"):
            source = open_source(f"{prefix}/a b;é!.tif")
            assert np.array_equal(source.read((1, 2, 3), Window(0, 0, 300, 240)), RGB)
            assert source.get_fingerprint()[1]
            assert "SECRET" not in str(source.get_fingerprint())
