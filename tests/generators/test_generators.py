"""Whole-image and tiled generator inference against PyTorch, and the supported file formats."""

from functools import partial
from pathlib import Path

import jax
import numpy as np
import pytest
import torch

import jaxcnn
from jaxcnn import JaxcnnError
from jaxcnn.generators.trained import TrainedGenerator
from jaxcnn.models.noise import generate_noise
from jaxcnn.weights import model_file
from tests.support import (
    assert_close,
    create_scene,
    record_compilations,
    run_torch_generator,
    save_random_generator,
)
from torch_reference.generators import CycleGenerator

KINDS = ["feed-forward", "cyclegan"]


@pytest.mark.parametrize("kind", KINDS)
def test_module_matches_pytorch_on_odd_image_sizes(kind):
    torch_generator = save_random_generator(kind, "generator.pth")
    image = create_scene(29, 22)
    generator = jaxcnn.load_generator("generator.pth")
    actual = jax.jit(generator.model.apply)({"params": generator.params}, image)
    assert_close(actual, run_torch_generator(torch_generator, image))


@pytest.mark.parametrize("kind", KINDS)
def test_tiled_inference_matches_pytorch_without_recompiling_for_new_sizes(kind):
    torch_generator = save_random_generator(kind, "generator.pth")
    generator = jaxcnn.load_generator("generator.pth")
    generator(create_scene(16, 16))
    random_sizes = np.random.default_rng(0).integers(9, 400, (2, 2)).tolist()
    with record_compilations() as compilations:
        for size in [(256, 256), (257, 513), (258, 255), (9, 259), (516, 9), *random_sizes]:
            # The horizontal ramp makes each tile's statistics differ from the whole image's.
            brightness = np.linspace(0.2, 1, size[1], dtype=np.float32)[:, None]
            image = create_scene(*size) * brightness
            actual = generator(image)
            expected = run_torch_generator(torch_generator, image).clip(0, 1)
            np.testing.assert_allclose(actual, expected, atol=2e-4)
            np.testing.assert_array_equal(generator(image, memory=0), actual)
        assert compilations == []
        jax.jit(lambda x: x + 1)(1)
        assert len(compilations) == 1


def test_cyclegan_with_affine_instance_norm_matches_pytorch_and_round_trips():
    torch.manual_seed(0)
    torch_generator = CycleGenerator(4, 1, partial(torch.nn.InstanceNorm2d, affine=True))
    for parameter in torch_generator.parameters():
        if parameter.ndim == 1:
            parameter.data += 0.3 * torch.randn_like(parameter)
    torch.save(torch_generator.state_dict(), "affine.pth")
    jaxcnn.load_generator("affine.pth").save("affine.safetensors")
    generator = jaxcnn.load_generator("affine.safetensors")
    assert generator.model == jaxcnn.Generator("cyclegan", 4, 1, affine=True)
    image = create_scene(261, 22)
    expected = run_torch_generator(torch_generator, image)
    assert_close(jax.jit(generator.model.apply)({"params": generator.params}, image), expected)
    np.testing.assert_allclose(generator(image), expected, atol=2e-4)


def test_cyclegan_with_batch_norm_is_rejected():
    torch.save(CycleGenerator(4, 1, torch.nn.BatchNorm2d).state_dict(), "batch-norm.pth")
    with pytest.raises(JaxcnnError, match=r"model\.2 has .* as batch norm has"):
        jaxcnn.load_generator("batch-norm.pth")


def test_constant_image_gives_constant_output():
    save_random_generator("feed-forward", "generator.pth")
    result = jaxcnn.load_generator("generator.pth")(np.full((140, 50, 3), 0.3))
    assert np.ptp(result, axis=(0, 1)).max() < 1e-4


def test_skip_generator_supports_tiling_and_copies_input_when_residual_is_zero():
    model = jaxcnn.Generator("cyclegan-skip", 1, 0)
    image = create_scene(131, 18)
    params = jax.jit(model.init)(jax.random.key(0), image)["params"]
    TrainedGenerator(model, params).save("generator.safetensors")
    assert_close(
        jaxcnn.load_generator("generator.safetensors")(image),
        jax.jit(model.apply)({"params": params}, image),
    )
    zero_output_layer = jax.tree.map(np.zeros_like, params["last"])
    identity_generator = TrainedGenerator(model, params | {"last": zero_output_layer})
    np.testing.assert_allclose(identity_generator(image), 0.02 + 0.96 * image, atol=1e-5)


def test_noise_generator_is_tiled_exactly_and_varies_on_constant_image():
    model = jaxcnn.Generator("feed-forward-noise", 1, 0)
    image = np.full((270, 18, 3), 0.5, np.float32)
    params = jax.jit(model.init)(jax.random.key(0), image)["params"]
    TrainedGenerator(model, params).save("generator.safetensors")
    result = jaxcnn.load_generator("generator.safetensors")(image)
    assert_close(result, jax.jit(model.apply)({"params": params}, image).clip(0, 1), 1e-4)
    assert np.abs(result[4:] - result[:-4]).mean() > 0.01


def test_noise_is_standardized_and_depends_only_on_position():
    noise = np.asarray(generate_noise((256, 256), np.array([[0, 0], [7, 30]])))
    np.testing.assert_allclose(noise[0, 7:, 30:], noise[1, :-7, :-30], atol=1e-6)
    assert noise.std((0, 1, 2)) == pytest.approx([1, 1, 1], abs=0.1)
    assert np.abs(np.corrcoef(noise[0].reshape(-1, 3).T) - np.eye(3)).max() < 0.1
    # Stored models depend on these values.
    assert noise[0, 3, 8] == pytest.approx([-0.6495, 0.2935, -0.0224], abs=1e-4)


@pytest.mark.parametrize(
    ("kind", "has_lines"), [("cyclegan-skip", True), ("cyclegan-reflect", False)]
)
def test_only_zero_padding_marks_the_border_of_a_flat_area(kind, has_lines):
    model = jaxcnn.Generator(kind, 2, 0, backend=jaxcnn.Backend())
    image = np.full((96, 96, 3), 0.8, np.float32)
    image[64:, 64:] = create_scene(32, 32)
    output, _ = jax.jit(model.init_with_output)(jax.random.key(0), image)
    assert (np.ptp(output[:24, :24], axis=(0, 1)).max() > 1e-3) == has_lines


def test_parameter_counts_match_published_networks():
    """The biases that precede an instance norm have no effect, so the models omit them."""
    for model, published_count, omitted_bias_count in [
        (jaxcnn.Generator(), 1_679_235, 1_600),
        (jaxcnn.Generator("cyclegan", 64, 9), 11_378_179, 5_248),
        (jaxcnn.PatchGAN(), 2_764_737, 896),
    ]:
        shapes = jax.eval_shape(model.init, jax.random.key(0), np.zeros((32, 32, 3), np.float32))
        parameter_count = sum(leaf.size for leaf in jax.tree.leaves(shapes))
        assert parameter_count == published_count - omitted_bias_count


@pytest.mark.parametrize("kind", KINDS)
def test_legacy_state_dict_and_model_file_load_same_weights(kind):
    state = save_random_generator(kind, "generator.pth", blocks=11).state_dict()
    norm = "model.2" if kind == "cyclegan" else "in1"
    state |= {f"{norm}.running_mean": torch.ones(4), f"{norm}.num_batches_tracked": torch.tensor(7)}
    # `DataParallel` adds the prefix "module.", and dropout shifts the indices within each block.
    state = {
        "module." + key.replace("block.5", "block.6"): tensor
        for key, tensor in reversed(state.items())
    }
    torch.save(state, "old.model", _use_new_zipfile_serialization=False)
    expected = jaxcnn.load_generator("generator.pth")
    expected.save("run/model.safetensors")
    for path in ("old.model", "run"):
        generator = jaxcnn.load_generator(path)
        assert generator.model == jaxcnn.Generator(kind, 4, 11)
        jax.tree.map(np.testing.assert_array_equal, generator.params, expected.params)


class TouchFilePayload:
    def __reduce__(self):
        return Path.touch, (Path("executed"),)


def test_load_generator_rejects_invalid_files(monkeypatch):
    state = save_random_generator("cyclegan", "generator.pth").state_dict()
    torch.save(state | {"model.2.weight": torch.ones(4)}, "one-norm.pth")
    torch.save(state | {"model.1.weight": torch.ones(4, 1, 7, 7)}, "gray.pth")
    torch.save({"fc.weight": torch.ones(2, 2)}, "other.pth")
    torch.save({"model.1.weight": TouchFilePayload()}, "code.pth")
    model_file.write_model("pets.safetensors", {}, {"kind": "classifier"})
    for name in ("two/a.safetensors", "two/b.safetensors"):
        jaxcnn.load_generator("generator.pth").save(name)
    with monkeypatch.context() as patch:
        patch.setattr(model_file, "FORMAT_VERSION", 99)
        jaxcnn.load_generator("generator.pth").save("newer.safetensors")
    for path, message in [
        ("one-norm.pth", "with instance norm"),
        ("gray.pth", r"'params/first/kernel' has shape \(7, 7, 1, 4\), expected \(7, 7, 3, 4\)"),
        ("other.pth", "neither a fast_neural_style"),
        ("code.pth", "more than a state dict"),
        ("pets.safetensors", "contains a classifier.*predict"),
        ("newer.safetensors", "upgrade"),
        ("two", "specify .*a.safetensors or .*b.safetensors"),
        ("missing.pth", "No such file"),
    ]:
        with pytest.raises(JaxcnnError, match=message):
            jaxcnn.load_generator(path)
    assert not Path("executed").exists()
    with pytest.raises(JaxcnnError, match=r"contains a generator.*the model of stylize"):
        jaxcnn.load_model("two/a.safetensors")
