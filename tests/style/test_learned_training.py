"""Training of the learned optimizer."""

from pathlib import Path
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxcnn
from jaxcnn.perceptual.loss import Evaluation, LossTerms
from jaxcnn.style.learned import trained, unroll
from jaxcnn.style.learned.config import TrainOptimizerConfig
from jaxcnn.style.learned.examples import sample_example
from tests.support import assert_close, assert_same_run, create_interrupting_callback, create_scene


def test_random_examples_are_valid_and_cover_each_control():
    keys = jax.random.split(jax.random.key(0), 64)
    images = (create_scene(64, 64), create_scene(64, 64, 1))
    examples = jax.jit(jax.vmap(lambda key: sample_example(key, *images, 48)))(keys)
    for array in (examples.content_image, examples.style_image, examples.regions):
        assert array.min() >= 0 and array.max() <= 1
    assert examples.regions.mean((1, 2, 3)).min() > 0.1
    assert examples.valid_size.min() >= 40 and examples.valid_size.max() == 48
    for is_used in (
        examples.strength < 1,
        examples.regions.min((1, 2, 3)) == 0,
        examples.detail_weights.max((1, 2, 3)) > 0,
        examples.valid_size[:, 0] % 2 == 1,
    ):
        assert is_used.any() and not is_used.all()


def test_surrogate_has_the_gradient_of_the_weighted_log_losses(monkeypatch):
    """If the updates ignore the evaluations, holding those constant is exact."""

    def compute_loss(image):
        return jnp.square(image - create_scene(16, 16, 1)).sum()

    def evaluate_quadratic(image, _):
        loss, gradient = jax.value_and_grad(compute_loss)(image)
        return Evaluation(LossTerms(loss, *jnp.zeros(2)), gradient, {}, {})

    class ScalingNetwork:
        def apply(self, variables, image, evaluation, structure, valid_size, hidden):
            return -variables["params"] * image, hidden

    monkeypatch.setattr(unroll, "evaluate_gradient_and_features", evaluate_quadratic)
    monkeypatch.setattr(unroll, "_replace_vgg", lambda objective, _: objective)
    objective = SimpleNamespace(extractor=SimpleNamespace(valid_size=None), structure=None)
    image = create_scene(16, 16)
    state = unroll.UnrollState(image, evaluate_quadratic(image, objective), {})

    def compute_surrogate(rates):
        return unroll.unroll_updates(ScalingNetwork(), {}, 3, rates, state, objective)[0]

    def compute_expected(rates):
        return sum(n / 6 * jnp.log(compute_loss(image * (1 - rates) ** n)) for n in (1, 2, 3))

    rates = np.float32([0.1, 0.2, 0.3])
    assert_close(jax.grad(compute_surrogate)(rates), jax.grad(compute_expected)(rates), 1e-4)


@pytest.mark.parametrize(("update_count", "expected"), [(1, 1), (4, 1), (6, 2), (7, 7), (12, 3)])
def test_stage_is_divided_into_equal_segments(update_count, expected):
    assert TrainOptimizerConfig(segment_length=4).count_segments(update_count) == expected


def test_interrupted_training_resumes_exactly_and_exports_a_model(pets, weights_file, run_cli):
    settings = {"content": pets, "style": pets, "weights": weights_file, "backend": "reference"}
    settings |= {"size": 32, "crop_size": 32, "steps": 6, "learning_rate": 0.01}
    settings |= {"unroll": [2], "segment_length": 1}
    expected = jaxcnn.train_optimizer(output="expected", **settings)
    with pytest.raises(jaxcnn.Interrupted):
        jaxcnn.train_optimizer(output="run", progress=create_interrupting_callback(2), **settings)
    assert (
        run_cli("train-optimizer", "--config=run/config.toml", "--output=run", "--resume")[0] == 0
    )
    assert_same_run("run", "expected")

    initial_kernel = trained.load_optimizer(trained.PACKAGED_MODEL_PATH).params["output"]
    trained_kernel = trained.load_optimizer("run").params["output"]
    assert_close(trained_kernel, expected.optimizer.params["output"], 1e-3)
    assert np.abs(trained_kernel - initial_kernel).max() > 1e-4
    jaxcnn.Stylizer(create_scene(32, 32), weights=weights_file, optimizer_model="run").load()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"style": ""}, "specify both"),
        ({"crop_size": 100}, "multiple of 32"),
        ({"crop_size": 288}, "at most size"),
        ({"init": "missing.safetensors"}, "cannot read model"),
        ({"batch_size": 10**9}, "GB of memory"),
    ],
)
def test_invalid_settings_are_rejected_before_a_run_starts(pets, settings, message):
    with pytest.raises(jaxcnn.JaxcnnError, match=message):
        jaxcnn.train_optimizer(**{"content": pets, "style": pets} | settings)
    assert not Path("runs").exists()
