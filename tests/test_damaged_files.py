"""Given a corrupt file, each reader returns a result or a one-line error, and writes no file."""

import io
import json
import pickle
import shutil
import tarfile
import tomllib
from pathlib import Path

import jax
import numpy as np
import pytest
import safetensors
import safetensors.numpy
from flax.traverse_util import flatten_dict
from PIL import Image

import jaxcnn
from jaxcnn import JaxcnnError
from jaxcnn.style.optimization.checkpoint import CheckpointFile
from jaxcnn.training import checkpoint
from jaxcnn.video.clip import TimeRange
from jaxcnn.video.decode import open_clip
from tests.support import (
    ROOT,
    assert_close,
    create_scene,
    run_torch_generator,
    save_random_generator,
)

STORED_DIRECTORY = ROOT / "tests/stored/v1"
BATCH_NAMES = [*(f"data_batch_{number}" for number in range(1, 6)), "test_batch"]
UNUSUAL_VALUES = [None, -1, 0, 10**9, 1.5, True, "", "auto", "../x", [], [[]], [10**9] * 3, {}]


def generate_corruptions(contents, count, seed=0):
    """Yield `count` copies of `contents` with truncated, flipped, overwritten or repeated bytes.

    Half of the corruptions are in the first 400 bytes, which contain the header.
    """
    rng = np.random.default_rng(seed)
    for index in range(count):
        is_in_header = index // 4 % 2
        offset = rng.integers(min(len(contents), 400) if is_in_header else len(contents))
        prefix = contents[:offset]
        flipped_byte = bytes([contents[offset] ^ 1 << rng.integers(8)])
        variants = [
            prefix,
            prefix + flipped_byte + contents[offset + 1 :],
            prefix + rng.bytes(8) + contents[offset + 8 :],
            contents[: offset + 16] + contents[offset:],
        ]
        yield variants[index % 4]


def read_each_version(read, path, versions):
    """Return the result of `read(path)` for each of `versions`, or None for a JaxcnnError."""
    results = []
    for contents in versions:
        path.write_bytes(contents)
        paths_before = sorted(Path().rglob("*"))
        try:
            results.append(read(path))
        except JaxcnnError as error:
            assert "\n" not in str(error)
            results.append(None)
        assert sorted(Path().rglob("*")) == paths_before
    return results


def create_archive(members, mode="w:gz"):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode=mode) as tar:
        for name, contents in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(contents)
            tar.addfile(member, io.BytesIO(contents))
    return buffer.getvalue()


RECORDS = np.random.default_rng(0).integers(256, size=(10, 3073), dtype=np.uint8)
RECORDS[:, 0] = range(10)
PICKLED_BATCH = pickle.dumps({b"data": RECORDS[:, 1:].copy(), b"labels": list(range(10))}, 2)


def assert_dataset_contains_records(dataset):
    """Assert that `dataset` has the images and labels of `RECORDS`, once per batch file."""
    for split, batch_count in ((dataset.train, 5), (dataset.test, 1)):
        records = np.tile(RECORDS, (batch_count, 1))
        expected_images = records[:, 1:].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)
        np.testing.assert_array_equal(split.images, expected_images)
        np.testing.assert_array_equal(split.labels, records[:, 0])


def test_damaged_archive_is_rejected_or_read_intact():
    valid_contents = create_archive({f"{name}.bin": RECORDS.tobytes() for name in BATCH_NAMES})
    expected, *results = read_each_version(
        jaxcnn.load_dataset,
        Path("a.tgz"),
        [valid_contents, *generate_corruptions(valid_contents, 80)],
    )
    assert_dataset_contains_records(expected)
    assert None in results
    for data in filter(None, results):
        np.testing.assert_array_equal(data.train.images, expected.train.images)


def test_archive_with_path_traversal_writes_nothing():
    archive = create_archive({f"../../{name}": PICKLED_BATCH for name in BATCH_NAMES}, "w")
    (dataset,) = read_each_version(jaxcnn.load_dataset, Path("a.tar"), [archive])
    assert_dataset_contains_records(dataset)
    assert not Path("../../test_batch").exists()


def test_load_dataset_handles_damaged_pickled_batch():
    for name in BATCH_NAMES:
        Path(name).write_bytes(PICKLED_BATCH)
    assert_dataset_contains_records(jaxcnn.load_dataset("."))
    versions = generate_corruptions(PICKLED_BATCH, 80)
    assert None in read_each_version(
        lambda _: jaxcnn.load_dataset("."), Path("test_batch"), versions
    )


@pytest.mark.parametrize("recipe", ["stylize/tutorial", "train/best"])
def test_config_load_handles_damaged_file(recipe):
    config_class = jaxcnn.TrainConfig if recipe.startswith("train") else jaxcnn.StyleConfig
    valid_contents = (ROOT / f"configs/{recipe}.toml").read_bytes()
    Path("a.toml").write_bytes(valid_contents)
    expected = config_class(**tomllib.loads(valid_contents.decode()))
    assert config_class.load(Path("a.toml")) == expected != config_class()
    unusual_settings = [
        f"{name} = {value}".encode()
        for name in config_class.model_fields
        for value in [*map(json.dumps, UNUSUAL_VALUES), "1979-05-27", "inf", "9" * 5000]
    ]
    versions = [
        *generate_corruptions(valid_contents, 200),
        *unusual_settings,
        b"a = " + b"[" * 5000,
        b" " * 2**21,
    ]
    assert read_each_version(config_class.load, Path("a.toml"), versions)[-2:] == [None, None]


def flatten_variables(variables):
    """Return `variables` as NumPy arrays, keyed by the tensor names of a model file."""
    return flatten_dict(jax.device_get(variables), sep="/")


def generate_invalid_model_files(path):
    """Yield the model file with each metadata entry replaced in turn, then with invalid dtypes."""
    with safetensors.safe_open(path, "numpy") as file:
        valid_description = json.loads(file.metadata()["jaxcnn"])
    tensors = safetensors.numpy.load_file(path)
    descriptions = [
        *UNUSUAL_VALUES,
        *(
            valid_description | {key: value}
            for key in valid_description
            for value in UNUSUAL_VALUES
        ),
    ]
    for key in valid_description["architecture"]:
        descriptions += [
            valid_description | {"architecture": valid_description["architecture"] | {key: value}}
            for value in UNUSUAL_VALUES
        ]
    for description in descriptions:
        yield safetensors.numpy.save(tensors, {"jaxcnn": json.dumps(description)})
    for dtype in (bool, np.int8, np.complex64):
        converted_tensors = {name: tensor.astype(dtype) for name, tensor in tensors.items()}
        yield safetensors.numpy.save(converted_tensors, {"jaxcnn": json.dumps(valid_description)})


@pytest.mark.parametrize(
    ("reader_name", "file"),
    [
        ("load_model", "classifier/model.safetensors"),
        ("load_generator", "cyclegan/a-to-b.safetensors"),
    ],
)
def test_model_loaders_handle_damaged_file(reader_name, file):
    model = getattr(jaxcnn, reader_name)(shutil.copy(STORED_DIRECTORY / file, "a.safetensors"))
    variables = model.variables if reader_name == "load_model" else {"params": model.params}
    np.testing.assert_equal(
        flatten_variables(variables), safetensors.numpy.load_file("a.safetensors")
    )
    versions = [
        *generate_corruptions((STORED_DIRECTORY / file).read_bytes(), 40),
        *generate_invalid_model_files(STORED_DIRECTORY / file),
    ]
    results = read_each_version(getattr(jaxcnn, reader_name), Path("a.safetensors"), versions)
    assert results[-3:] == [None] * 3


def test_load_generator_handles_damaged_pytorch_file():
    path = Path("a.pth")
    torch_generator = save_random_generator("feed-forward", path, width=1, blocks=0)
    generator = jaxcnn.load_generator(path)
    image = create_scene(12, 12)
    actual = jax.jit(generator.model.apply)({"params": generator.params}, image)
    assert_close(actual, run_torch_generator(torch_generator, image))
    assert None in read_each_version(
        jaxcnn.load_generator, path, generate_corruptions(path.read_bytes(), 40)
    )


def test_damaged_style_checkpoint_is_rejected_or_read_intact():
    (checkpoint_path,) = STORED_DIRECTORY.glob("style/*.resume")
    fingerprint = checkpoint_path.suffixes[0][1:]
    valid_contents = checkpoint_path.read_bytes()
    versions = [valid_contents, *generate_corruptions(valid_contents, 120)]
    expected, *results = read_each_version(
        lambda path: CheckpointFile(path, fingerprint).load("lbfgs"), Path("a"), versions
    )
    with np.load(checkpoint_path) as archive:
        assert expected.histories == json.loads(archive["header"].item())["histories"]
        stored_arrays = [archive[f"arr_{index}"] for index in range(len(archive) - 1)]
    np.testing.assert_equal(jax.device_get(jax.tree.leaves(expected.state)), stored_arrays)
    for run in filter(None, results):
        np.testing.assert_array_equal(run.state.candidate_image, expected.state.candidate_image)


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")  # From Orbax.
def test_damaged_training_checkpoint_is_rejected_or_read_intact():
    directory = shutil.copytree(STORED_DIRECTORY / "feed-forward/checkpoint", Path("checkpoint"))

    def read_checkpoint(_):
        return checkpoint.load_record(directory) and checkpoint.load_state(directory, None)

    expected = read_checkpoint(None)
    # The run wrote its model file at the step of its checkpoint.
    np.testing.assert_equal(
        flatten_variables({"params": expected["params"]}),
        safetensors.numpy.load_file(STORED_DIRECTORY / "feed-forward/model.safetensors"),
    )
    for path in sorted(filter(Path.is_file, directory.rglob("*"))):
        valid_contents = path.read_bytes()
        states = read_each_version(read_checkpoint, path, generate_corruptions(valid_contents, 3))
        for state in filter(None, states):
            np.testing.assert_equal(state["params"], expected["params"])
        path.write_bytes(valid_contents)


@pytest.mark.parametrize("suffix", [".gif", ".webp"])
def test_animation_read_handles_damaged_file(suffix):
    frames = [Image.fromarray(np.uint8(create_scene(9, 9, seed) * 255)) for seed in range(3)]
    path = Path(f"a{suffix}")
    frames[0].save(path, save_all=True, append_images=frames[1:], duration=40, lossless=True)

    def read_frames(path):
        clip = open_clip(path, TimeRange())
        return list(clip.read_frames()) if clip else jaxcnn.load_image(path)

    np.testing.assert_array_equal(read_frames(path), [np.asarray(frame) for frame in frames])
    assert open_clip(path, TimeRange()).compute_durations_ms() == [40] * 3
    assert any(
        result is None
        for result in read_each_version(
            read_frames, path, generate_corruptions(path.read_bytes(), 80)
        )
    )


@pytest.mark.parametrize("suffix", [".png", ".jpg", ".webp", ".avif", ".tif", ".gif"])
def test_read_settings_handles_damaged_image(suffix):
    path = Path(f"a{suffix}")
    jaxcnn.save_image(create_scene(9, 9), path, settings={"finished": True})
    assert jaxcnn.read_settings(path) == {"finished": True}
    assert {} in read_each_version(
        jaxcnn.read_settings, path, generate_corruptions(path.read_bytes(), 120)
    )
