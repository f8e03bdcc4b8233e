import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import jaxcnn
from tests.support import write_class_directories

SPECIAL_CLASS_NAME = "狐 [b]$x$"


@pytest.fixture(scope="module")
def trained_run(tmp_path_factory):
    directory = tmp_path_factory.mktemp("trained")
    data = write_class_directories(directory / "pets", {"cat": 9, "dog": 8, SPECIAL_CLASS_NAME: 6})
    return jaxcnn.train("lenet5", data=data, epochs=3, batch_size=6, output=directory / "run")


@pytest.fixture(autouse=True)
def copy_model_file(trained_run, working_directory):
    shutil.copy(trained_run.folder / "model.safetensors", "model")


def test_predict_and_evaluate_match_test_metrics_of_training(trained_run, pets):
    classifier = jaxcnn.load_model("model")
    result = jaxcnn.evaluate(classifier, pets)
    loss = -np.log(result.probabilities[np.arange(5), result.split.labels]).mean()
    assert loss == pytest.approx(trained_run.history[-1]["test_loss"], rel=1e-4)
    paths = sorted(pets.glob("*/*.png"))
    predicted = classifier.predict(paths)
    assert all(abs(predicted - row).max(1).min() < 1e-6 for row in result.probabilities)
    image_sources = [paths[0], Image.open(paths[0]), jaxcnn.load_image(paths[0])]
    np.testing.assert_allclose(classifier.predict(image_sources), predicted[[0, 0, 0]], atol=1e-6)


def test_predict_labels_each_image_and_skips_unreadable_file(run_cli, pets, caplog):
    (pets / "cat" / "00.jpg").touch()
    code, output, _ = run_cli("predict", "--model", "model", "--json", pets)
    rows = json.loads(output)
    assert code == 1
    assert len(rows) == 23
    assert "00.jpg" in caplog.text
    assert all(row["label"] == Path(row["path"]).parent.name for row in rows)
    code, output, _ = run_cli("predict", "--model", "model", "--top", 1, rows[-1]["path"])
    assert (code, output) == (
        0,
        f"{rows[-1]['path']}  {SPECIAL_CLASS_NAME} {rows[-1]['probability']:.1%}\n",
    )


def test_evaluate_matches_classes_by_name(run_cli):
    # These two classes get the colors that cat and dog have in the training data.
    write_class_directories(Path("new"), {"dog": 2, SPECIAL_CLASS_NAME: 3}, seed=1)
    result = jaxcnn.evaluate(jaxcnn.load_model("model"), "new")
    assert result.confusion.tolist() == [[0, 0, 0], [2, 0, 0], [0, 3, 0]]
    label_probabilities = result.probabilities[
        result.mistakes, result.split.labels[result.mistakes]
    ]
    assert len(label_probabilities) == 5 and (np.diff(label_probabilities) >= 0).all()

    code, output, _ = run_cli("evaluate", "--model", "model", "--data", "new")
    assert (code, output.splitlines()[3].split()) == (
        0,
        ["2", *SPECIAL_CLASS_NAME.split(), "3", "0.0%", "-", "0.0%"],
    )
    assert all(jaxcnn.load_image(f"evaluation/{n}.png").std() for n in ("confusion", "mistakes"))

    Path("new/dog").rename("new/wolf")
    code, _, errors = run_cli("evaluate", "--model", "model", "--data", "new")
    assert (code, "no class wolf" in errors) == (1, True)


@pytest.mark.parametrize(
    ("arguments", "row_count"),
    [
        ("samples --data pets", 3),
        ("augmentations pets/cat/0.png --hue 0.5 --noise 0.1", 4),
        ("augmentations --data pets --flip both", 2),
        ("features pets/cat/0.png --model model", 4),
    ],
)
def test_sheet_command_draws_expected_row_count(run_cli, pets, arguments, row_count):
    words = arguments.split()
    kind = words[0]
    assert run_cli("sheet", *words)[:2] == (0, f"saved {kind}.png\n")
    assert len(jaxcnn.load_image(f"{kind}.png")) // 125 == row_count


def test_sheet_command_refuses_to_overwrite_its_input(run_cli, pets):
    image_path = pets / "cat" / "0.png"
    code, _, errors = run_cli(
        "sheet", "features", image_path, "--model", "model", "--output", image_path
    )
    assert (code, "it is an input" in errors) == (1, True)


def test_hue_augmentation_removes_color_shortcut():
    result = jaxcnn.color_shortcut(epochs=4, size=16, widths=[8])
    baseline, augmented = result.accuracies.values()
    train_accuracy, swapped_accuracy = baseline
    _, augmented_swapped_accuracy = augmented
    assert train_accuracy > 0.95
    assert swapped_accuracy < 0.2
    assert augmented_swapped_accuracy > 0.7


@pytest.mark.parametrize(("resize_mode", "is_visible"), [("stretch", True), ("crop", False)])
def test_subject_at_the_edge_of_a_wide_image_is_visible_by_default(pets, resize_mode, is_visible):
    settings = {} if resize_mode == "stretch" else {"resize_mode": resize_mode}
    jaxcnn.train("lenet5", data=pets, epochs=1, batch_size=6, output="run", **settings)
    background = np.zeros((40, 160, 3), np.uint8)
    with_subject = background.copy()
    with_subject[:, :30] = 255
    probabilities = jaxcnn.load_model("run").predict([background, with_subject])
    assert (np.ptp(probabilities, axis=0).max() > 1e-4) == is_visible
