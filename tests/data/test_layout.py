from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import jaxcnn
from jaxcnn import JaxcnnError
from jaxcnn.data.sources import find_source


def write_layout(pattern):
    """Expand "a,b/c,d e" to the directories a/c, a/d, b/c, b/d and e, each with two images."""
    rng = np.random.default_rng(0)
    for branch in pattern.split():
        directories = [Path("d")]
        for level in branch.split("/"):
            directories = [parent / name for parent in directories for name in level.split(",")]
        for directory in directories:
            directory.parent.mkdir(parents=True, exist_ok=True)
            if directory.suffix:
                directory.touch()
                continue
            directory.mkdir(exist_ok=True)
            for index in range(2):
                pixels = rng.integers(256, size=(8, 8, 3), dtype=np.uint8)
                Image.fromarray(pixels).save(directory / f"{index}.png")


@pytest.mark.parametrize(
    ("pattern", "train", "test", "ignored"),
    [
        ("cat,dog", "", None, []),
        ("cat,dog/images", "", None, []),
        ("cat/indoor,outdoor dog/a,b", "", None, []),
        (
            "cat,dog runs/1/metrics.jsonl runs/1/curves.png evaluation/confusion.png,mistakes.png",
            "",
            None,
            [],
        ),
        ("Training,Testing/cat,dog", "Training", "Testing", []),
        ("training_set,test_set/cat,dog", "training_set", "test_set", []),
        ("TrainImages,valimages/cat,dog", "TrainImages", "valimages", []),
        ("train,val,test/cat,dog", "train", "val", ["test"]),
        ("train,train_extra,test/cat,dog", "train", "test", ["train_extra"]),
        ("train/cat,dog val/Cat,DOG", "train", "val", []),
        ("Training,other/cat,dog", "Training", "other", []),
        ("lernen,test/cat,dog", "lernen", "test", []),
        ("cat,dog test/cat,dog", "", "test", []),
        ("cat,dog/train,test", "*/train", "*/test", []),
        ("pets/v2/train,val/cat,dog meta/a.txt", "pets/v2/train", "pets/v2/val", []),
        ("train/train/cat,dog test/test/cat,dog", "train/train", "test/test", []),
        (
            "seg_train/seg_train/cat,dog seg_test/seg_test/cat,dog seg_pred/seg_pred",
            "seg_train/seg_train",
            "seg_test/seg_test",
            ["seg_pred"],
        ),
        ("train/cat,dog test", "train", None, ["test"]),
        ("train/cat,dog test/unknown", "train", None, ["test"]),
        ("train/cat,dog/images val,test/images val/a.txt", "train", None, ["test", "val"]),
        ("train/cat,dog val/images test/cat/images", "train", "test", ["val"]),
        ("train/cat,dog/indoor,outdoor", "train", None, []),
        ("train,val/cat,dog samples .", "train", "val", ["", "samples"]),
    ],
)
def test_layout_is_inferred(pattern, train, test, ignored, caplog):
    write_layout(pattern)
    source = find_source("d")
    assert source.classes == ("cat", "dog")
    assert Path(source.train.location) == Path("d", train)
    assert (source.test and Path(source.test.location)) == (test and Path("d", test))
    for listing in filter(None, (source.train, source.test)):
        for path, label in zip(listing.items, listing.labels, strict=True):
            assert f"/{source.classes[label]}/" in path.as_posix().lower()
    reported = [message.split(": ")[0] for message in caplog.messages if " images in " in message]
    assert [Path(text.split(" in ")[1]) for text in reported] == [Path("d", n) for n in ignored]


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("car,plane,train", ("car", "plane", "train")),
        ("bullet_train,test_tube", ("bullet_train", "test_tube")),
        ("train/car,plane train/train/day,night", ("car", "plane", "train")),
        ("train/control,test", ("control", "test")),
    ],
)
def test_class_may_be_named_like_a_split(pattern, expected):
    write_layout(pattern)
    assert find_source("d").classes == expected


@pytest.mark.parametrize(
    ("pattern", "message"),
    [
        ("car,plane train/day,night", "train could be the training split, or a class beside car"),
        ("car,train/day,night", "train could be the training split"),
        ("car,freight_train/day,night", "freight_train could be the training split"),
        ("cat,bullet_train,test_tube/day,night", "ambiguous"),
        ("beaker,test_tube/full,empty", "could be classes or splits"),
        ("Entrenamiento,Prueba/cat,dog", "Entrenamiento, Prueba could be classes or splits"),
        ("a/cat,dog,fox b/cat,dog", "subdirectories cat, dog repeat"),
        ("cat,dog backup/cat,dog", "subdirectories cat, dog repeat"),
        ("train,test1", "test1 is named like a split but has no class subdirectories"),
        ("cats_train,cats_test,dogs_train,dogs_test", "named like a split"),
        ("train1,train2,val/cat,dog", r"several training splits \(train1, train2\)"),
        ("train_images,test_images a.csv train.csv", r"d.train\.csv needs a column"),
        ("dataset/train,test/cat,dog samples", "dataset could be a class or a whole data set"),
        ("PetImages/cat,dog samples", "PetImages could be a class or a whole data set"),
        ("val,test/cat,dog", "has the split test but no training split"),
        ("train,val/images,masks", "as a detection or segmentation data set does"),
        ("JPEGImages Annotations/a.xml", "as a detection or segmentation data set does"),
        ("skin_images_part_1,skin_images_part_2 skin.xlsx", "labels appear to be in"),
        ("images a.csv b.csv", "labels appear to be in one of"),
    ],
)
def test_ambiguous_layout_is_refused(pattern, message):
    write_layout(pattern)
    with pytest.raises(JaxcnnError, match=message):
        find_source("d")


def test_training_reports_its_data_before_the_first_step(caplog):
    write_layout("Training/cat,dog Testing/cat unlabeled")
    messages = []
    settings = {"size": 4, "widths": [2], "epochs": 1}
    jaxcnn.train(data="d", progress=lambda _: messages.append(caplog.messages), **settings)
    assert "\n".join(messages[0]).splitlines() == [
        "ignoring 2 images in d/unlabeled: unlabeled, or not in the splits used",
        "training on 4 images from d/Training",
        "testing on 2 images from d/Testing",
        "2 classes (training/test images): cat 2/2, dog 2/0",
    ]
