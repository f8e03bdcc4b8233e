"""Data sets from CSV files, zip archives and arrays."""

import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import jaxcnn
from jaxcnn import JaxcnnError
from jaxcnn.data.sources import find_source

EXPECTED = {"001": "cat", "002": "chien, è", "003": "cat", "004": "chien, è"}
ROWS = '001.png,cat\n002.png,"chien, è"\n003.png,cat\n004.png,"chien, è"\n'


@pytest.fixture(autouse=True)
def images():
    Path("d/images").mkdir(parents=True)
    for index, stem in enumerate(EXPECTED):
        pixels = np.random.default_rng(index).integers(256, size=(9, 9, 3), dtype=np.uint8)
        Image.fromarray(pixels).save(f"d/images/{stem}.png")


def read_labels(data, **options):
    source = find_source(data, **options)
    items = zip(source.train.items, source.train.labels, strict=True)
    return {path.stem: source.classes[label] for path, label in items}


def format_rows(pattern):
    return "".join(
        pattern.format(stem=stem, label=label, number=int(stem)) + "\r\n"
        for stem, label in EXPECTED.items()
    )


@pytest.mark.parametrize(
    "text",
    [
        ROWS,
        ROWS.replace(", è", ",\xa0e\u0300", 1).replace("cat", "cat\0", 1),
        f"file,label\n{ROWS}",
        f"Datei,Tier\n\n{ROWS}\n,\n",
        f"My pets, 2026\n,\nFILE NAME , Label\n{ROWS}FILE NAME , Label\n",
        "\ufeffMy pets;\r\nId;Class\r\n" + format_rows("{stem};{label}"),
        "sep=;\r\nlabel;id\r\n" + format_rows("{label};{number}"),
        "\timage\tnote\tspecies\n" + format_rows("{number}\timages\\{stem}.PNG\tx\t {label} "),
        "id;path;kind\n" + format_rows("{number};C:\\Users\\me\\images\\{stem}.png;{label}"),
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_table_gives_same_labels_however_it_was_saved(text, encoding):
    text = text.removeprefix("\ufeff") if encoding == "utf-16" else text
    Path("d/labels.csv").write_bytes(text.encode(encoding))
    assert read_labels("d/labels.csv") == read_labels("d") == EXPECTED


@pytest.mark.parametrize("pattern", ["{stem};{label}", "../images/{stem}.png;{label}"])
def test_images_may_be_in_sibling_of_table_directory(pattern):
    Path("d/tables").mkdir()
    Path("d/tables/a.csv").write_text(format_rows(pattern), "utf-8")
    assert read_labels("d/tables/a.csv") == EXPECTED


def test_training_table_prefers_training_directory():
    shutil.copytree("d/images", "d/test_images")
    Path("d/images").rename("d/train_images")
    for name in ("train.csv", "other.csv"):
        Path("d", name).write_text(ROWS, "utf-8")
    assert {path.parent.name for path in find_source("d").train.items} == {"train_images"}
    with pytest.raises(JaxcnnError, match=r"'001.png' in line 1 .* could be .*test_images"):
        find_source("d/other.csv")


def test_split_column_and_label_column_are_used():
    rows = ["001,a,x,train", "002,b,x,train", "003,a,y,val", "004,b,y,test"]
    Path("d/a.csv").write_text("\n".join(["id,color,shape,split", *rows]))
    with pytest.raises(JaxcnnError, match="select one of color, shape with label_column"):
        find_source("d/a.csv")
    assert read_labels("d/a.csv", label_column="COLOR") == {"001": "a", "002": "b"}
    assert [path.stem for path in find_source("d/a.csv", label_column="color").test.items] == [
        "003"
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"9.png,cat\n{ROWS}", r"cannot find 1 image .*'9.png' \(line 1\)"),
        (f"file,label\n9.png,cat\n{ROWS}", r"'9.png' \(line 2\)"),
        (f"{ROWS}001.png,dog\n", "as 'cat' in line 1 and as 'dog' in line 5"),
        (ROWS.replace("003.png,cat", "003.png,Cat"), "'cat' .* and 'Cat'"),
        ("file,label\n" + ROWS.replace('"', ""), "line 3 .* has more cells than the header"),
        ("a.png,cat\nb.png,dog\n", "no column of .* names an image"),
        ("001.png\n002.png\n", "needs a column of image files and a column of labels"),
    ],
)
def test_table_error_names_its_cause(text, message):
    Path("d/a.csv").write_text(text, "utf-8")
    with pytest.raises(JaxcnnError, match=message):
        find_source("d/a.csv")


def test_zip_equals_its_directory(pets):
    shutil.make_archive("pets", "zip", ".", pets)
    with zipfile.ZipFile("pets.zip", "a") as archive:
        archive.writestr("__MACOSX/pets/cat/._0.png", "x")
        archive.writestr("pets/cat/broken.png", "x")
    (pets / "cat/broken.png").write_text("x")
    actual, expected = (jaxcnn.load_dataset(path, size=8) for path in ("pets.zip", pets))
    assert actual.classes == expected.classes
    np.testing.assert_array_equal(actual.train.images, expected.train.images)
    np.testing.assert_array_equal(actual.test.labels, expected.test.labels)


def test_zip_may_hold_a_table_and_is_never_extracted():
    Path("d/labels.csv").write_text(ROWS, "utf-8")
    shutil.make_archive("a", "zip", "d")
    shutil.rmtree("d")
    assert read_labels("a.zip") == EXPECTED
    assert len(jaxcnn.load_dataset("a.zip").train.labels) == 2
    assert [path.name for path in Path().iterdir()] == ["a.zip"]
    Path("a.zip").write_bytes(Path("a.zip").read_bytes()[:200])
    with pytest.raises(JaxcnnError, match="truncated or damaged"):
        find_source("a.zip")


GRAY_IMAGES = np.random.default_rng(0).integers(256, size=(10, 8, 8), dtype=np.uint8)
LABELS = np.arange(10) % 2


@pytest.mark.parametrize(
    "data",
    [
        (GRAY_IMAGES[..., None] / 255, LABELS[:, None]),
        (GRAY_IMAGES[..., None].repeat(3, 3), np.eye(2)[LABELS]),
        [list(map(Image.fromarray, GRAY_IMAGES)), [str(label) for label in LABELS]],
    ],
)
def test_array_layouts_are_equivalent(data):
    actual, expected = (jaxcnn.load_dataset(item, size=8) for item in (data, (GRAY_IMAGES, LABELS)))
    assert actual.classes == ("0", "1")
    np.testing.assert_array_equal(actual.train.images, expected.train.images)
    np.testing.assert_array_equal(actual.test.labels, expected.test.labels)


def test_pair_of_arrays_keeps_its_split_without_copies_and_hashes_every_image():
    def load(images):
        return jaxcnn.load_dataset(((images[:6], LABELS[:6]), (images[5:], LABELS[5:])), size=8)

    data = load(GRAY_IMAGES)
    np.testing.assert_array_equal(data.test.images[..., 0], GRAY_IMAGES[6:])
    changed_images = GRAY_IMAGES.copy()
    changed_images[3, 0, 0] ^= 1
    assert load(changed_images).origin.fingerprint != data.origin.fingerprint


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ((GRAY_IMAGES, LABELS[:9]), "one for each of the 10 images"),
        ((GRAY_IMAGES, LABELS / 2), "whole numbers or names"),
        ((GRAY_IMAGES * 1.0, LABELS), "divide it by 255"),
        ((np.zeros((10, 3, 8, 8)), LABELS), "move the channels last"),
        (((GRAY_IMAGES, LABELS), (GRAY_IMAGES, LABELS + 1)), "test labels 2 are not among"),
        (GRAY_IMAGES, r"should be a name, a path, \(images, labels\)"),
    ],
)
def test_array_error_names_its_cause(data, message):
    with pytest.raises(JaxcnnError, match=message):
        jaxcnn.load_dataset(data)
