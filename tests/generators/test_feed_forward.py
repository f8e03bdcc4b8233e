import json
from pathlib import Path

import jax
import pytest
import torch
from jax.flatten_util import ravel_pytree

import jaxcnn
from jaxcnn import JaxcnnError
from jaxcnn.generators.training.feed_forward import compute_batch_terms
from jaxcnn.generators.training.feed_forward_config import TrainStyleConfig
from jaxcnn.perceptual.config import LossConfig
from tests.support import (
    assert_close,
    assert_same_run,
    convert_to_torch,
    create_interrupting_callback,
    create_scene,
    save_random_generator,
)
from torch_reference.generators import (
    compute_gram_matrix,
    compute_johnson_loss_terms,
    extract_johnson_features,
)


def test_paper_loss_terms_and_gradients_match_pytorch(vgg, torch_vgg):
    torch_generator = save_random_generator("feed-forward", "generator.pth", width=2)
    generator = jaxcnn.load_generator("generator.pth")
    content_images = jax.numpy.stack([create_scene(16, 16, seed) for seed in (1, 2)])
    style_image = create_scene(24, 16, 2)
    style_grams = list(
        map(compute_gram_matrix, extract_johnson_features(torch_vgg, convert_to_torch(style_image)))
    )
    expected_terms = compute_johnson_loss_terms(
        torch_generator, torch_vgg, convert_to_torch(content_images), style_grams
    )
    sum(expected_terms).backward()
    torch_gradients = {name: weight.grad for name, weight in torch_generator.named_parameters()}
    torch.save(torch_gradients, "gradients.pth")

    config = TrainStyleConfig.load("paper")
    style_config = jaxcnn.StyleConfig(**config.model_dump(include=set(LossConfig.model_fields)))

    def compute_loss(params, objective):
        terms = compute_batch_terms(generator.model, params, content_images, objective, config)
        return terms.total, terms

    objective = jaxcnn.make_objective(vgg, content_images[0], style_image, style_config)
    gradients, terms = jax.jit(jax.grad(compute_loss, has_aux=True))(generator.params, objective)
    assert list(terms) == pytest.approx([*(term.item() for term in expected_terms), 0], rel=1e-4)
    expected_gradients = jaxcnn.load_generator("gradients.pth").params
    assert_close(ravel_pytree(gradients)[0], ravel_pytree(expected_gradients)[0], 1e-4)


def test_train_style_reduces_loss_and_resumes_exactly(run_cli, pets, image_files, weights_file):
    settings = {
        "data": "pets",
        "weights": str(weights_file),
        "width": 4,
        "blocks": 0,
        "size": 12,
        "crop_size": 8,
        "batch_size": 2,
        "steps": 20,
        "preview_every": 8,
        "style_size": 16,
        "content_layers": "relu1_1",
        "style_layers": "relu1_1",
        "learning_rate": 0.003,
    }
    flags = []
    for name, value in settings.items():
        flags += [f"--{name.replace('_', '-')}", value]
    exit_code, output, _ = run_cli(
        "train-style", "--style", "style.png", *flags, "--output", "reference"
    )
    assert exit_code == 0
    assert "step 8/20  content" in output
    assert " left" in output
    rows = list(map(json.loads, Path("reference/metrics.jsonl").read_text().splitlines()))
    assert [row["step"] for row in rows] == [8, 16, 20]
    # The losses of small crops vary widely, so the baseline is an unchanged model on the same ones.
    frozen = jaxcnn.train_style("style.png", **settings | {"learning_rate": 1e-9}, output="frozen")
    assert rows[-1]["train_style"] < 0.8 * frozen.history[-1]["train_style"]
    assert len(list(Path("reference/previews").iterdir())) == 3
    assert jaxcnn.load_image("reference/curves.png").std() > 0

    with pytest.raises(KeyboardInterrupt):
        jaxcnn.train_style(
            config="reference/config.toml", progress=create_interrupting_callback(10)
        )
    jaxcnn.save_image(create_scene(48, 64, 2), "other.png")
    with pytest.raises(JaxcnnError, match=r"style was 'style\.png' and is now 'other\.png'"):
        jaxcnn.train_style("other.png", "reference/config.toml", resume=True)
    events = []
    run = jaxcnn.train_style("style.png", **settings, resume=True, progress=events.append)
    assert events[0].step > 10
    assert_same_run(run.folder, "reference")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train-style --data pets", "specify both --style and --data"),
        ("train-style --style style.png --data missing", "cannot read missing"),
        ("train-style --style missing.png --data pets", "cannot read missing.png"),
        ("train-style --style style.png --data pets --crop-size 300", "at most size (256)"),
        ("train-style --style style.png --data pets --output pets", "pets is not empty"),
        ("train-cyclegan --data pets", "trainA is not a directory"),
        ("train-cyclegan --data-a pets", "both --data-a and --data-b"),
        ("train-cyclegan --data-a pets --data-b empty", "empty has no images"),
        ("train-cyclegan --data pets --crop-size 16", "requires at least 32"),
    ],
)
def test_invalid_input_prints_one_line_error_before_training(
    run_cli, pets, image_files, arguments, message
):
    Path("empty").mkdir()
    exit_code, _, errors = run_cli(*arguments.split())
    assert exit_code == 1
    assert errors.count("\n") == 1
    assert message in errors
    assert not Path("runs").exists()
