"""Compatibility with files from earlier releases.

Add a directory for each new format version, and never change an existing one.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import jaxcnn
from jaxcnn import ops
from jaxcnn.style import fingerprint
from jaxcnn.style.migration import apply_version_1_defaults
from jaxcnn.video.clip import TimeRange
from jaxcnn.video.decode import open_clip
from jaxcnn.weights import pretrained
from tests.stored.inputs import (
    STYLE_SETTINGS,
    create_learned_settings,
    generate_pattern,
    write_inputs,
    write_nested_classes,
)

VERSION_1_DIRECTORY = Path(__file__).parent / "v1"
RELEASE_0_3_0_DIRECTORY = VERSION_1_DIRECTORY.with_name("v1-0.3.0")
# These are the values that 0.3.0, or the later release that wrote a run, computes on resuming it.
EXPECTED = {
    name: values
    for path in VERSION_1_DIRECTORY.parent.glob("*/expected.json")
    for name, values in json.loads(path.read_text()).items()
}
EXPECTED_OUTPUTS = json.loads((VERSION_1_DIRECTORY / "outputs.json").read_text())
IMAGE_PATH = "two/trainA/0.bmp"


@pytest.fixture(scope="module")
def input_directory(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        directory = tmp_path_factory.mktemp("inputs")
        patch.chdir(directory)
        write_inputs()
        write_nested_classes()
    return directory


@pytest.fixture(autouse=True)
def float32_operands(monkeypatch):
    """The expected values are from float32, which the stored precision "auto" need not select."""
    select_backend = ops.select_backend
    monkeypatch.setattr(ops, "select_backend", lambda name, _: select_backend(name, "float32"))


@pytest.fixture(autouse=True)
def copy_stored_files(working_directory, input_directory):
    for directory in (
        input_directory,
        VERSION_1_DIRECTORY,
        RELEASE_0_3_0_DIRECTORY,
        VERSION_1_DIRECTORY.with_name("v2"),
        VERSION_1_DIRECTORY.with_name("v2-0.5.0"),
        VERSION_1_DIRECTORY.with_name("v2-0.6.0"),
    ):
        shutil.copytree(directory, ".", dirs_exist_ok=True)


@pytest.mark.parametrize("model_path", EXPECTED_OUTPUTS)
def test_stored_model_reproduces_its_outputs(model_path):
    if model_path.startswith("classifier"):
        output = jaxcnn.load_model(model_path).predict([IMAGE_PATH])[0]
    else:
        trained = jaxcnn.load_generator(model_path)
        output = trained.model.apply({"params": trained.params}, jaxcnn.load_image(IMAGE_PATH))[
            5, 7
        ]
    np.testing.assert_allclose(output, EXPECTED_OUTPUTS[model_path], rtol=1e-3)


def assert_same_history(actual, expected):
    assert len(actual) == len(expected)
    for actual_row, expected_row in zip(actual, expected, strict=True):
        values = {name: value for name, value in actual_row.items() if name != "seconds"}
        assert values == pytest.approx(expected_row, rel=2e-3)


@pytest.mark.parametrize(
    ("function", "directory", "settings"),
    [
        ("train", "classifier", {"epochs": 2}),
        ("train", "skip-learnt", {}),
        ("train", "bracket-path", {"epochs": 2}),
        ("train", "version-2", {"epochs": 2}),
        ("train_style", "feed-forward", {"steps": 5}),
        ("train_cyclegan", "cyclegan", {"steps": 5}),
    ],
)
def test_run_resumes_to_the_same_metrics(function, directory, settings):
    train = getattr(jaxcnn, function)
    run = train(config=f"{directory}/config.toml", output=directory, resume=True, **settings)
    assert_same_history(run.history, EXPECTED[directory])


def test_style_network_keeps_its_earlier_defaults_when_resumed_without_its_config():
    run = jaxcnn.train_style(
        IMAGE_PATH,
        data="two",
        weights="vgg.safetensors",
        blocks=1,
        size=8,
        crop_size=8,
        style_size="full",
        content_layers="relu1_1",
        style_layers="relu1_1",
        steps=5,
        output="feed-forward",
        resume=True,
    )
    assert_same_history(run.history, EXPECTED["feed-forward"])


def test_version_1_run_keeps_its_classes_split_and_crop_when_resumed_by_flags(run_cli):
    flags = "--network speedrun --widths 2 2 2 --size 12 --batch-size 4 --learning-rate 0.02"
    arguments = ["train", "--data=nested", *flags.split(), "--output=bracket-path", "--resume"]
    for epochs in (1, 2, 2):
        assert run_cli(*arguments, "--epochs", epochs)[0] == 0
    rows = list(map(json.loads, Path("bracket-path/metrics.jsonl").read_text().splitlines()))
    assert_same_history(rows, EXPECTED["bracket-path"])
    assert jaxcnn.load_model("bracket-path").resize_mode == "crop"
    errors = run_cli(*arguments, "--resize-mode=stretch")[2]
    assert "resize_mode was 'crop' and is now 'stretch'" in errors


@pytest.mark.parametrize("directory", ["bracket-path", "version-2"])
def test_classifier_keeps_its_preprocessing(directory):
    classifier = jaxcnn.load_model(directory)
    classifier.save("copy.safetensors")
    for model in (classifier, jaxcnn.load_model("copy.safetensors")):
        actual = model.predict("nested/cat/indoor/0.bmp")
        np.testing.assert_allclose(actual, EXPECTED[f"{directory}/model"], rtol=1e-4)


def test_version_1_model_is_evaluated_only_where_overlap_is_known():
    classifier = jaxcnn.load_model("classifier")
    assert len(jaxcnn.evaluate(classifier, "two").split.labels) == 2
    Path(IMAGE_PATH).rename("two/trainA/renamed.bmp")
    with pytest.raises(jaxcnn.JaxcnnError, match=r"may overlap.*assume_unseen=True"):
        jaxcnn.evaluate(classifier, "two")
    assert len(jaxcnn.evaluate(classifier, "two", assume_unseen=True).split.labels) == 10


def test_version_2_model_recognizes_its_training_images():
    Path(IMAGE_PATH).rename("two/trainA/renamed.bmp")
    assert len(jaxcnn.evaluate(jaxcnn.load_model("version-2"), "two").split.labels) == 2


@pytest.mark.parametrize(
    ("directory", "settings"),
    [
        ("style", {}),
        ("lbfgs", {"mask": "two/trainA/1.bmp", "keep": "two/trainA/2.bmp", "strength": 0.8}),
        ("adam", {"optimizer": "adam", "preserve_color": "luminance"}),
    ],
)
def test_unfinished_image_resumes_to_the_same_losses(directory, settings):
    assert jaxcnn.read_settings(f"{directory}/result.png")["config"]["size"] == 12
    steps = []
    (outcome,) = jaxcnn.stylize_files(
        IMAGE_PATH,
        "two/trainB/0.bmp",
        weights="vgg.safetensors",
        output=f"{directory}/result.png",
        resume=True,
        progress=lambda _, event: steps.append(event.step),
        **STYLE_SETTINGS | settings,
    )
    assert steps == [4, 5, 6]
    assert_same_history(outcome.history, EXPECTED[directory])


def test_version_1_checkpoint_resumes_through_a_stylizer_call():
    stylizer = jaxcnn.Stylizer("two/trainB/0.bmp", weights="vgg.safetensors", **STYLE_SETTINGS)
    result = stylizer(IMAGE_PATH, state_file=next(Path("style").glob("*.resume")), resume=True)
    assert_same_history(result.history, EXPECTED["style"])
    assert result.settings["config"]["edge_weight"] == 0


def test_tutorial_fast_migrates_to_its_18_steps():
    config = apply_version_1_defaults(jaxcnn.StyleConfig.load("tutorial-fast"))
    assert (config.steps, config.schedule) == (18, (30, 50, 26, 14, 8, 4))


@pytest.mark.parametrize(
    ("recipe", "earlier_settings"),
    [
        ("default", {}),
        ("draft", {}),
        ("tutorial-fast", {"schedule": (34, 28, 18), "learning_rate": 0.02, "gram_damping": 0}),
    ],
)
def test_run_with_the_settings_of_0_6_0_is_found_by_the_same_command(recipe, earlier_settings):
    def create_stylizer(**settings):
        return jaxcnn.Stylizer("two/trainB/0.bmp", recipe, weights="vgg.safetensors", **settings)

    stylizer = create_stylizer(**STYLE_SETTINGS)
    earlier = create_stylizer(**STYLE_SETTINGS, learned_steps=4, **earlier_settings)
    expected = earlier.get_metadata(earlier.read_content(IMAGE_PATH))["fingerprint"]
    assert stylizer.list_fingerprints(stylizer.read_content(IMAGE_PATH)).index(expected) == 1


def test_learned_checkpoint_resumes_to_the_same_losses():
    stylizer = jaxcnn.Stylizer(generate_pattern((32, 32, 3), 1), **create_learned_settings())
    steps = []
    result = stylizer(
        generate_pattern((19, 17, 3), 0),
        state_file="learned.resume",
        resume=True,
        progress=lambda event: steps.append(event.step),
    )
    assert steps == [2, 3, 4]
    assert_same_history(result.history, EXPECTED["learned"])


def test_unfinished_clip_resumes_to_the_same_frames():
    steps = []
    jaxcnn.stylize_files(
        "clip/source.webp",
        "two/trainB/0.bmp",
        weights="vgg.safetensors",
        output="clip/result.gif",
        resume=True,
        progress=lambda _, event: steps.append(event.step),
        **STYLE_SETTINGS,
    )
    assert min(steps) == 2
    frames = list(open_clip(Path("clip/result.gif"), TimeRange()).read_frames())
    assert np.mean(frames, (1, 2)) == pytest.approx(np.array(EXPECTED["clip"]), abs=1)


def test_transfer_run_on_resnet18_resumes_with_the_same_command(resnet, pets, monkeypatch):
    monkeypatch.setattr(pretrained, "download_weights", {"resnet18": resnet[1]}.get)
    settings = {"data": pets, "size": 32, "backend": "reference"}
    jaxcnn.train("transfer", network="resnet18", balance="none", epochs=1, **settings)
    run = jaxcnn.train("transfer", epochs=2, resume=True, **settings)
    assert run.classifier.architecture.network == "resnet18"
    assert "test_balanced_accuracy" not in run.history[-1]
    assert len(list(Path("runs").iterdir())) == 1


def test_every_style_setting_is_classified_for_the_fingerprint():
    groups = (
        fingerprint.VERSION_1_SETTINGS,
        fingerprint.IGNORED_SETTINGS,
        fingerprint.LATER_SETTINGS,
    )
    assert sorted(name for group in groups for name in group) == sorted(
        jaxcnn.StyleConfig.model_fields
    )


def test_later_setting_changes_the_fingerprint_only_when_it_changes_behavior():
    stored, same, other = (
        fingerprint.compute_fingerprint({"seed": 1} | added, np.zeros(1), [], [], None, None)
        for added in ({}, {"face_weight": 0}, {"face_weight": 2})
    )
    assert stored == same != other


def test_config_with_a_newer_releases_key_mentions_upgrading():
    with Path("classifier/config.toml").open("a") as file:
        file.write("weight_averaging = true\n")
    with pytest.raises(jaxcnn.JaxcnnError, match=r"unknown setting 'weight_averaging'.*upgrade"):
        jaxcnn.train("classifier/config.toml", output="classifier", resume=True)
