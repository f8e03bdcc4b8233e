import shutil
import unicodedata
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import jaxcnn
from jaxcnn import JaxcnnError
from jaxcnn.data import directory_v1
from jaxcnn.data.sources import find_source
from jaxcnn.images.pixels import Preprocessing
from tests.support import write_class_directories


def read_images(split):
    return split.images[np.arange(len(split.labels))]


def test_split_is_stratified_seeded_and_logged(pets, caplog):
    first, repeated, other = (jaxcnn.load_dataset(pets, seed=seed) for seed in (0, 0, 1))
    assert first.classes == ("cat", "dog", "狐 [b]$x$")
    assert np.bincount(first.train.labels).tolist() == [7, 6, 5]
    assert np.bincount(first.test.labels).tolist() == [2, 2, 1]
    assert len({image.tobytes() for image in [*first.train.images, *first.test.images]}) == 23
    np.testing.assert_array_equal(first.train.images.mean((1, 2)).argmax(1), first.train.labels)
    np.testing.assert_array_equal(first.test.images, repeated.test.images)
    assert not np.array_equal(first.test.images, other.test.images)
    assert "testing on 5 images from the same data (20% held out, seed 0)" in caplog.text


def test_validation_comes_from_the_training_data_alone():
    full = jaxcnn.load_dataset("digits")
    with_validation = jaxcnn.load_dataset("digits", validation=0.1)
    assert (len(with_validation.train.labels), len(with_validation.test.labels)) == (3600, 400)
    combined = {
        image.tobytes() for image in [*with_validation.train.images, *with_validation.test.images]
    }
    assert combined == {image.tobytes() for image in full.train.images}


@pytest.mark.parametrize("name", ["val", "Test"])
def test_test_split_may_omit_classes_and_use_nfd_names(name):
    write_class_directories(Path("d/train"), {"ant": 2, "bee": 2, "guêpe": 2})
    write_class_directories(
        Path("d", name), {"bee": 1, unicodedata.normalize("NFD", "guêpe"): 2}, seed=1
    )
    data = jaxcnn.load_dataset("d")
    assert (len(data.train.labels), data.test.labels.tolist()) == (6, [1, 2, 2])


def test_class_may_be_named_train():
    write_class_directories(Path("vehicles"), {"car": 3, "train": 3})
    assert jaxcnn.load_dataset("vehicles").classes == ("car", "train")


def test_unrelated_files_are_ignored_and_unreadable_image_is_logged(caplog):
    for seed, split in enumerate(("train", "val")):
        write_class_directories(Path("d", split), {"a": 3, "b": 3}, seed)
    expected = jaxcnn.load_dataset("d")
    for name in ("../__MACOSX", ".ipynb_checkpoints", "a/.x", "a/@eaDir/0.png", "#recycle"):
        shutil.copytree("d/val/a", Path("d/train", name))
    for name in (".DS_Store", "a/._0.png", "a/notes.txt", "a/00.jpg"):
        Path("d/train", name).write_text("not an image")
    Path("d/train/b/loop").symlink_to(".")
    actual = jaxcnn.load_dataset("d")
    assert actual.classes == expected.classes
    np.testing.assert_array_equal(actual.train.images, expected.train.images)
    np.testing.assert_array_equal(actual.train.labels, expected.train.labels)
    assert "cannot read d/train/a/00.jpg" in caplog.text
    assert "ignoring 1 file without an image suffix: d/train/a/notes.txt" in caplog.messages


@pytest.mark.parametrize(
    ("layout", "message"),
    [
        ({"": {"a": 3, "b": 0}}, "class b .* no readable image"),
        ({"": {"a": 3}}, "only the class a"),
        ({"": {"a": 1, "b": 1}}, "left to test on"),
        ({"": {"": 3}}, "a subdirectory of images for each class"),
        ({"train": {"a": 2, "b": 2}, "val": {"c": 1}}, "class c is in .*val but not in"),
    ],
)
def test_load_dataset_rejects_unusable_directory(layout, message):
    for split, counts in layout.items():
        write_class_directories(Path("d", split), counts)
    with pytest.raises(JaxcnnError, match=message):
        jaxcnn.load_dataset("d")


def test_data_over_memory_budget_streams_the_same_images(pets):
    in_memory = jaxcnn.load_dataset(pets)
    streamed = jaxcnn.load_dataset(pets, memory=0)
    np.testing.assert_array_equal(read_images(streamed.train), in_memory.train.images)
    shutil.rmtree(pets / "dog")
    with pytest.raises(JaxcnnError, match="dog"):
        read_images(streamed.train)


@pytest.mark.parametrize("settings", [{"resize_mode": "Crop"}, {"size": 0}, {"validation": 20}])
def test_load_dataset_validates_its_settings(settings):
    with pytest.raises(JaxcnnError, match=f"{next(iter(settings))} is"):
        jaxcnn.load_dataset("digits", **settings)


def test_version_1_listing_skips_the_images_that_version_1_could_not_read(pets):
    image = Image.open(pets / "cat/0.png")
    image.save(pets / "cat/profile.jpg", icc_profile=bytes(600))
    image.save(pets / "cat/exif.png", exif=b"Exif\0\0not TIFF")
    for read_source, expected_count in ((directory_v1.read_source, 23), (find_source, 25)):
        split = read_source(pets).train.load(Preprocessing(4), memory=1)
        assert len(split.labels) == expected_count
