from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import torch
from jax.flatten_util import ravel_pytree

import jaxcnn
from jaxcnn.data.dataset import Split
from jaxcnn.data.unlabeled import sample_crops
from jaxcnn.generators.training.cyclegan_config import CycleGANConfig
from jaxcnn.generators.training.cyclegan_step import CycleGAN, CycleGANState
from jaxcnn.generators.training.image_pool import ImagePool, exchange_images
from jaxcnn.generators.training.run import create_schedule
from tests.support import (
    assert_close,
    assert_same_run,
    convert_to_torch,
    create_interrupting_callback,
    create_scene,
)
from torch_reference import generators as torch_generators

TINY_SETTINGS = {"width": 2, "blocks": 1, "discriminator_width": 2, "size": 36, "crop_size": 32}


def flatten_tree(tree):
    return ravel_pytree(tree)[0]


def stack_trees(trees):
    return jax.tree.map(lambda *leaves: np.stack(leaves), *trees)


def convert_torch_generator(generator, get_tensor):
    tensors = {name: get_tensor(weight) for name, weight in generator.named_parameters()}
    torch.save(tensors, "generator.pth")
    return jaxcnn.load_generator("generator.pth").params


def convert_torch_discriminator(discriminator, get_tensor):
    params = {}
    convolutions = [module for module in discriminator if isinstance(module, torch.nn.Conv2d)]
    for layer_number, conv in enumerate(convolutions, 1):
        kernel, bias = (get_tensor(weight).detach().numpy() for weight in conv.parameters())
        layer_params = {"kernel": kernel.transpose(2, 3, 1, 0)}
        if layer_number in (1, 5):
            layer_params["bias"] = bias
        params[f"conv{layer_number}"] = layer_params
    return params


def convert_torch_params(torch_gan, get_tensor=lambda weight: weight):
    """Return the generator and discriminator trees of `get_tensor(weight)` for each weight."""
    generators = [convert_torch_generator(model, get_tensor) for model in torch_gan.generators]
    discriminators = [
        convert_torch_discriminator(model, get_tensor) for model in torch_gan.discriminators
    ]
    return stack_trees(generators), stack_trees(discriminators)


def create_gans(adversarial):
    """Return a CycleGAN and its PyTorch reference."""
    torch.manual_seed(0)
    torch_gan = torch_generators.CycleGAN(2, 1, use_cross_entropy=adversarial == "log")
    config = CycleGANConfig.load("paper", **TINY_SETTINGS, adversarial=adversarial)
    return CycleGAN(
        config,
        optax.adam(create_schedule(config, 100), b1=0.5),
        jaxcnn.select_backend(precision="float32"),
    ), torch_gan


def create_real_images():
    return np.array([[create_scene(32, 36, seed) for seed in seeds] for seeds in ((0, 1), (2, 3))])


def test_train_steps_match_pytorch():
    gan, torch_gan = create_gans("least-squares")
    real_images = create_real_images()
    generators, discriminators = convert_torch_params(torch_gan)
    state = CycleGANState(
        generators=generators,
        discriminators=discriminators,
        generator_opt_state=gan.optimizer.init(generators),
        discriminator_opt_state=gan.optimizer.init(discriminators),
        pools=ImagePool(jnp.zeros((2, 50, 32, 36, 3)), jnp.zeros(2, int)),
    )
    train_step = jax.jit(gan.train_step)
    for step in range(2):
        expected_sums = torch_gan.train_step(
            *(2 * convert_to_torch(images) - 1 for images in real_images)
        )
        state, sums = train_step(state, real_images, jax.random.key(0))
        assert sums == pytest.approx(expected_sums | {"count": 1}, rel=2e-4)
        if step == 0:  # After one step, Adam's first moment is half the gradient.
            expected_moments = convert_torch_params(torch_gan, lambda weight: weight.grad / 2)
            opt_states = (state.generator_opt_state, state.discriminator_opt_state)
            for opt_state, expected in zip(opt_states, expected_moments, strict=True):
                assert_close(flatten_tree(opt_state[0].mu), flatten_tree(expected), 1e-3)
    initial_params = flatten_tree((generators, discriminators))
    actual_params = flatten_tree((state.generators, state.discriminators))
    expected_params = flatten_tree(convert_torch_params(torch_gan))
    assert_close(actual_params - initial_params, expected_params - initial_params, 0.02)


def test_log_discriminator_loss_matches_pytorch():
    gan, torch_gan = create_gans("log")
    real_images = create_real_images()
    fake_images = real_images[:, ::-1, ::-1]
    _, discriminators = convert_torch_params(torch_gan)
    labeled_batches = [
        (0, real_images[1], 1),
        (1, real_images[0], 1),
        (0, fake_images[0], 0),
        (1, fake_images[1], 0),
    ]
    torch_losses = [
        torch_gan.compute_adversarial_loss(
            direction, 2 * convert_to_torch(images) - 1, label
        ).item()
        for direction, images, label in labeled_batches
    ]
    actual = jax.jit(gan.compute_discriminator_loss)(discriminators, real_images, fake_images)
    assert actual == pytest.approx(sum(torch_losses) / 2, rel=1e-5)


def test_image_pool_fills_then_swaps_half_of_images_and_drops_none():
    fake_images = np.arange(1.0, 2001).reshape(-1, 1, 1, 1)
    empty_pool = ImagePool(jnp.zeros((50, 1, 1, 1)), jnp.int32(0))
    pool, returned_images = exchange_images(empty_pool, fake_images, jax.random.key(0))
    np.testing.assert_array_equal(returned_images[:50], fake_images[:50])
    assert (returned_images[50:] < fake_images[50:]).mean() == pytest.approx(0.5, abs=0.04)
    all_values = returned_images[50:].ravel().tolist() + pool.pictures.ravel().tolist()
    assert sorted(all_values) == list(fake_images.flat)
    assert pool.pictures.min() > 1000  # Every entry of the pool is eventually replaced.


def test_paper_learning_rate_is_constant_then_decays_to_zero():
    schedule = create_schedule(CycleGANConfig.load("paper"), 8)
    relative_rates = [schedule(step) / 2e-4 for step in range(8)]
    assert relative_rates == pytest.approx([1, 1, 1, 1, 1, 0.75, 0.5, 0.25], rel=1e-3)


def test_sample_crops_covers_every_image_and_offset_and_flips_half():
    # The channels of each pixel are its image index, row and column.
    coordinates = np.moveaxis(np.indices((3, 6, 6), np.uint8), 0, -1)
    split = Split(coordinates, np.arange(3))
    crops = np.concatenate(
        [
            sample_crops(split, step, batch_size=4, crop_size=4, flip=True, seed=0)
            for step in range(100)
        ]
    )
    assert len({tuple(crop.min((0, 1))) for crop in crops}) == 3 * 3 * 3
    assert np.mean(crops[:, 0, 0, 2] > crops[:, 0, 1, 2]) == pytest.approx(0.5, abs=0.08)


def test_interrupted_run_resumes_exactly_including_image_pools(run_cli, pets):
    Path("pets/cat").rename("pets/trainA")
    Path("pets/dog").rename("pets/trainB")
    settings = TINY_SETTINGS | {
        "blocks": 0,
        "data": "pets",
        "pool": 3,
        "steps": 12,
        "preview_every": 12,
    }
    with pytest.raises(KeyboardInterrupt):
        jaxcnn.train_cyclegan(output="run", progress=create_interrupting_callback(5), **settings)
    exit_code, output, _ = run_cli(
        "train-cyclegan", "--config=run/config.toml", "--output=run", "--resume"
    )
    assert exit_code == 0
    assert "step 12/12  adversarial" in output
    uninterrupted_run = jaxcnn.train_cyclegan(**settings)
    assert_same_run("run", uninterrupted_run.folder)
    expected_fingerprint = uninterrupted_run.generators["a-to-b"].fingerprint
    assert jaxcnn.load_generator("run/a-to-b.safetensors").fingerprint == expected_fingerprint
    assert jaxcnn.load_generator("run/b-to-a.safetensors").fingerprint != expected_fingerprint
