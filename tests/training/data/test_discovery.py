"""Finding images and labels in each supported directory layout."""

import pytest
from PIL import Image
from training_data import write_dataset, write_pairs

from roadseg.errors import InputError
from roadseg.training.data.discovery import discover_sets

DEEPGLOBE_PATTERNS = ("{}_sat.jpg", "{}_mask.png")
MASSACHUSETTS_PATTERNS = ("sat/{}_15.tiff", "map/{}_15.tif")


def list_stems(listing):
    return [(image_path.stem, label_path.stem) for image_path, label_path in listing.pairs]


@pytest.mark.parametrize("relative_path", ["", "town", "town/train"])
def test_training_split_excludes_validation_directory(tmp_path, relative_path):
    write_dataset(tmp_path / "town")
    (listing,) = discover_sets(tmp_path / relative_path, split="train")
    assert (listing.name, listing.config.pixel_size_m, listing.config.mask_kind) == ("town", 1, "surface")
    assert list_stems(listing) == [(name, name) for name in "0123"]


def test_set_with_only_validation_directory_has_no_training_data(tmp_path):
    write_pairs(tmp_path / "val", [1])
    with pytest.raises(InputError, match="contains no imagery"):
        discover_sets(tmp_path, split="train")


def test_deepglobe_and_massachusetts_layouts(tmp_path):
    write_pairs(tmp_path / "deepglobe/train", [104], *DEEPGLOBE_PATTERNS)
    write_pairs(tmp_path / "mass/train", [10078660], *MASSACHUSETTS_PATTERNS)
    write_pairs(tmp_path / "mass/valid", [10228690], *MASSACHUSETTS_PATTERNS)
    training, validation = (discover_sets(tmp_path, split=split) for split in ("train", "val"))
    assert list(map(list_stems, training)) == [[("104_sat", "104_mask")], [("10078660_15", "10078660_15")]]
    assert list(map(list_stems, validation)) == [[("10228690_15", "10228690_15")]]


def test_unlabelled_validation_directory_is_skipped(tmp_path):
    write_pairs(tmp_path / "train", [1], *DEEPGLOBE_PATTERNS)
    write_pairs(tmp_path, [2], "valid/{}_sat.jpg", "unrelated/{}.png")
    Image.new("RGB", (8, 8)).save(tmp_path / "valid/3_sat.jpg")
    assert discover_sets(tmp_path, split="val", require_split_directory=True) == []


def test_nested_sets_may_mix_layouts_and_exclude_held_out_data(tmp_path):
    write_dataset(tmp_path / "split")
    for name in ("unsplit", "test", "unsplit_val"):
        write_pairs(tmp_path / name, [7])
    assert [listing.name for listing in discover_sets(tmp_path, split="train")] == ["split", "unsplit"]
    assert [listing.name for listing in discover_sets(tmp_path, split="val", require_split_directory=True)] == ["split"]


@pytest.mark.parametrize(("relative_path", "pair_count"), [("images", 4), ("images/1.png", 1)])
def test_labels_are_found_in_sibling_directory(tmp_path, relative_path, pair_count):
    (listing,) = discover_sets(write_dataset(tmp_path) / "train" / relative_path, split="train")
    assert (len(listing.pairs), listing.config.pixel_size_m) == (pair_count, 1)


def test_roadseg_outputs_are_not_images_and_rank_below_labels(tmp_path):
    for suffix in ("tif", "geojson.gz", "roads.geojson", "mask.tif", "probability.tif", "preview.png", "log.png"):
        (tmp_path / f"a.{suffix}").touch()
    assert discover_sets(tmp_path, split="train")[0].pairs == [(tmp_path / "a.tif", tmp_path / "a.geojson.gz")]


def test_label_with_exact_name_takes_precedence(tmp_path):
    write_pairs(tmp_path, [1])
    (tmp_path / "labels/1_mask.png").touch()
    assert list_stems(discover_sets(tmp_path, split="train")[0]) == [("1", "1")]


def test_labels_directory_may_have_any_name(tmp_path):
    write_pairs(tmp_path, [1, 2], "train/{}.png", "train_labels/{}.png")
    (listing,) = discover_sets(tmp_path, split="train", labels_path=tmp_path / "train_labels")
    assert list_stems(listing) == [("1", "1"), ("2", "2")]


def test_image_in_labels_directory_is_not_its_own_label(tmp_path):
    write_pairs(tmp_path, [1], "{}.png", "{}_mask.png")
    (listing,) = discover_sets(tmp_path, split="train", labels_path=tmp_path)
    assert list_stems(listing) == [("1", "1_mask")]


def test_mask_passed_as_labels_is_not_an_image(tmp_path):
    image_path, label_path = tmp_path / "a.tif", tmp_path / "roads.tif"
    image_path.touch()
    label_path.touch()
    assert discover_sets(tmp_path, split="train", labels_path=label_path)[0].pairs == [(image_path, label_path)]


def test_image_without_label_is_rejected(tmp_path):
    (write_dataset(tmp_path) / "train/labels/1.png").unlink()
    with pytest.raises(InputError, match=r"1\.png: has no mask"):
        discover_sets(tmp_path, split="train")


def test_image_with_two_labels_is_rejected(tmp_path):
    (write_dataset(tmp_path) / "train/labels/1.geojson").touch()
    with pytest.raises(InputError, match="matches both"):
        discover_sets(tmp_path, split="train")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("pixel_size = 1", "unknown key 'pixel_size'"),
        ("pixel_size_m = 0", "pixel_size_m must be a number from 0.001 to 100"),
        ("pixel_size_m = true", "pixel_size_m must be a number"),
        ("weight = nan", "weight must be a number from 0.001 to 1000"),
        ('labels = "lines"', "labels must be 'surface' or 'centreline', got 'lines'"),
        ("labels = surface", "not valid TOML"),
    ],
)
def test_invalid_dataset_toml_is_rejected(tmp_path, content, message):
    (write_dataset(tmp_path) / "dataset.toml").write_text(content)
    with pytest.raises(InputError, match=message):
        discover_sets(tmp_path, split="train")


def list_set_names(path, **options):
    return sorted(listing.name for listing in discover_sets(path, **{"split": "train", **options}))


@pytest.mark.parametrize("split_name", ["training", "train"])
def test_siblings_of_training_directory_are_used_or_named(tmp_path, split_name, caplog):
    caplog.set_level("INFO", "roadseg")
    data = tmp_path / "data"
    for name in (split_name, "city", "more/village", "test"):
        write_pairs(data / name, [1])
    write_pairs(data, [1], "scenes/{}.png", "old_labels/{}.png")
    assert list_set_names(data) == ["city", "data", "village"]
    assert [record.args[0].name for record in caplog.records] == ["old_labels", "scenes", "test"]
    assert list_set_names(data, allow_unlabelled=True) == ["city", "data", "scenes", "village"]
    assert list_set_names(data, excluded_paths=[data / "city"]) == ["data", "village"]


def test_training_directory_may_contain_sets_with_their_own_splits(tmp_path):
    for name in ("training/a", "training/b", "c"):
        write_dataset(tmp_path / name)
    assert list_set_names(tmp_path) == ["a", "b", "c"]
    assert list_set_names(tmp_path, split="val", require_split_directory=True) == ["a", "b", "c"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_dataset_toml_is_read_in_windows_encodings(tmp_path, encoding):
    (write_dataset(tmp_path) / "dataset.toml").write_bytes("# Zürich\r\nweight = 2.5\r\n".encode(encoding))
    assert discover_sets(tmp_path, split="train")[0].config.weight == 2.5
