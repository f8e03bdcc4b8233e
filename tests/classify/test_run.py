import json
from functools import partial
from pathlib import Path

import jax
import numpy as np
import optax
import pytest
from orbax.checkpoint import v1 as ocp
from scipy.special import softmax

import jaxcnn
from jaxcnn.data import digits


@pytest.fixture
def small_digits_dataset(monkeypatch):
    monkeypatch.setattr(digits, "generate_source", partial(digits.generate_source, 70, 30))


def test_train_command_learns_digits_and_writes_run_directory(run_cli):
    code, output, _ = run_cli("train", "--data=digits", "--epochs=2", "--size=16", "--output=run")
    assert code == 0
    rows = [json.loads(line) for line in Path("run/metrics.jsonl").read_text().splitlines()]
    assert [row["epoch"] for row in rows] == [1, 2]
    assert set(rows[0]) == {"epoch", "seconds"} | {
        f"{split}_{metric}" for split in ("train", "test") for metric in ("loss", "accuracy")
    }
    assert 0.8 < rows[1]["test_accuracy"] <= 1
    assert f"{rows[1]['test_accuracy']:.2%}" in output
    stored = jaxcnn.TrainConfig.load("run/config.toml")
    assert (stored.data, stored.epochs, stored.learning_rate) == ("digits", 2, 1e-3)
    assert jaxcnn.load_image("run/curves.png").std() > 0

    classifier = jaxcnn.load_model("run/model.safetensors")
    test = jaxcnn.load_dataset("digits", size=16).test
    logits = classifier(test.images)
    assert classifier.classes == tuple("0123456789")
    assert np.mean(logits.argmax(1) == test.labels) == pytest.approx(rows[1]["test_accuracy"])
    loss = optax.softmax_cross_entropy_with_integer_labels(logits, test.labels).mean()
    assert loss == pytest.approx(rows[1]["test_loss"], rel=1e-4)

    with ocp.training.Checkpointer(Path("run/checkpoint").resolve()) as checkpointer:
        saved = checkpointer.load(2 * 63)["params"]
    jax.tree.map(np.testing.assert_array_equal, saved, classifier.variables["params"])


def test_seed_reproduces_run_in_a_new_directory(small_digits_dataset):
    runs = [jaxcnn.train("lenet5", data="digits", epochs=1, seed=seed) for seed in (3, 3, 4)]
    kernels = [run.classifier.variables["params"]["trunk"]["conv1_1"]["kernel"] for run in runs]
    np.testing.assert_allclose(kernels[0], kernels[1], atol=1e-6)
    assert not np.allclose(kernels[0], kernels[2])
    assert sorted(run.folder for run in runs) == sorted(Path("runs").iterdir())


def test_train_refuses_to_overwrite_existing_run(run_cli):
    Path("run").mkdir()
    Path("run/metrics.jsonl").write_text("earlier")
    code, _, errors = run_cli("train", "--data", "digits", "--output", "run")
    assert (code, "not empty" in errors) == (1, True)
    assert [path.read_text() for path in Path("run").iterdir()] == ["earlier"]


def test_diverging_run_raises_and_saves_no_model(small_digits_dataset):
    with pytest.raises(jaxcnn.JaxcnnError, match="no longer finite"):
        jaxcnn.train("lenet5", data="digits", activation="relu", learning_rate=1e30, output="run")
    assert not Path("run/model.safetensors").exists()


def test_speedrun_recipe_learns_and_reports_tta_accuracy_separately(monkeypatch):
    monkeypatch.setattr(digits, "generate_source", partial(digits.generate_source, 600, 100))
    settings = {"widths": (16, 16, 16), "batch_size": 50, "epochs": 4, "flip": "none"}
    run = jaxcnn.train("fast", data="digits", **settings, tta_fraction=0.2)
    assert ["test_accuracy_tta" in row for row in run.history] == [False, False, False, True]
    classifier = jaxcnn.load_model(run.folder)
    test = jaxcnn.load_dataset("digits").test
    assert jaxcnn.evaluate(classifier, "digits").accuracy == run.history[-1]["test_accuracy"] > 0.6

    padded = np.pad(test.images, ((0, 0), (1, 1), (1, 1), (0, 0)), mode="reflect")
    views = [padded[:, offset : offset + 32, offset : offset + 32] for offset in (1, 1, 0, 2)]
    plain_logits = np.array(classifier(test.images))
    logits = sum(classifier(view) + classifier(view[:, :, ::-1]) for view in views)
    for batch_logits, view_sums in zip(np.split(plain_logits, 2), np.split(logits, 2), strict=True):
        least_confident = np.argsort(softmax(batch_logits, 1).max(1))[:10]
        batch_logits[least_confident] = view_sums[least_confident]
    expected = np.mean(plain_logits.argmax(1) == test.labels)
    assert run.history[-1]["test_accuracy_tta"] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("flags", "expected_message"),
    [
        ("--network vgg11 --size 16", "feature map is"),
        ("--network lenet5 --size 28", "feature map is"),
        ("--network resnet18 --pooling average", "pooling cannot be changed in resnet18"),
        ("--stem-stride 2", "stem_stride applies to speedrun"),
        ("--network lenet5 --widths 4 4", "needs 3 widths"),
        ("--config transfer --network lenet5", "no pretrained weights"),
        ("--freeze all", "need a pretrained trunk"),
        ("--hue 0.7", "hue is '0.7'"),
        ("--processes 2", "cannot join the other hosts"),
    ],
)
def test_invalid_settings_are_rejected_before_reading_data(run_cli, flags, expected_message):
    code, _, errors = run_cli("train", "--data", "missing", *flags.split())
    assert (code, expected_message in errors) == (1, True)
    assert not Path("runs").exists()
