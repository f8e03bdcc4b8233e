"""Imbalance, a user's own module, continued training, optimizers and early stopping."""

import csv
from pathlib import Path

import flax.linen as nn
import jax
import numpy as np
import optax
import pytest
import torch
from tensorboardX.proto import event_pb2

import jaxcnn
from jaxcnn import JaxcnnError, TrainConfig
from jaxcnn.classify.evaluation import Evaluation
from jaxcnn.classify.optimizers import create_optimizer
from jaxcnn.data.dataset import Split
from tests.support import (
    assert_close,
    assert_same_run,
    create_interrupting_callback,
    write_class_directories,
)

TINY_SETTINGS = {"size": 8, "widths": [4], "epochs": 2, "backend": "reference"}


class MeanClassifier(nn.Module):
    @nn.compact
    def __call__(self, x):
        return nn.Dense(2, kernel_init=nn.initializers.zeros)(40 * (x.mean((1, 2)) - 0.5))


class StatefulClassifier(nn.Module):
    width: int = 4

    @nn.compact
    def __call__(self, x, train):
        x = nn.relu(
            nn.BatchNorm(use_running_average=not train, momentum=0.5)(
                nn.Conv(self.width, (3, 3))(x)
            )
        )
        return nn.Dense(3)(nn.Dropout(0.2, deterministic=not train)(x.mean((1, 2))))


def sample_overlapping_classes(counts, seed):
    """The best balanced accuracy is 0.84. The classes differ by two deviations of brightness."""
    rng = np.random.default_rng(seed)
    labels = np.repeat([0, 1], counts)
    brightness = 0.475 + 0.05 * labels + 0.025 * rng.normal(size=len(labels))
    texture = rng.uniform(-0.2, 0.2, (len(labels), 4, 4, 3))
    return brightness[:, None, None, None] + texture - texture.mean((1, 2), keepdims=True), labels


def test_balance_restores_recall_of_rare_class():
    data = (sample_overlapping_classes([480, 20], 0), sample_overlapping_classes([300, 100], 1))
    recalls = {}
    for balance in ("none", "auto"):
        run = jaxcnn.train(
            data=data,
            network=MeanClassifier(),
            balance=balance,
            learning_rate=0.1,
            decay=True,
            epochs=12,
        )
        evaluation = jaxcnn.evaluate(run.classifier, data)
        recalls[balance] = evaluation.recall
    assert run.classifier.size == 4
    assert recalls["none"][1] < 0.5 < 0.72 < recalls["auto"].min()
    assert run.history[-1]["test_balanced_accuracy"] == pytest.approx(recalls["auto"].mean())


def test_scores_by_class():
    labels = np.array([0, 0, 0, 0, 1, 1])
    probabilities = np.eye(4)[[0, 0, 0, 1, 1, 2]]
    result = Evaluation(tuple("abcd"), Split(None, labels), probabilities, None)
    np.testing.assert_allclose(result.recall, [3 / 4, 1 / 2, np.nan, np.nan])
    np.testing.assert_allclose(result.precision, [1, 1 / 2, 0, np.nan])
    np.testing.assert_allclose(result.f1, [6 / 7, 1 / 2, 0, np.nan])
    assert result.balanced_accuracy == 5 / 8


def test_own_module_resumes_exactly_and_loads_with_its_module(pets, run_cli):
    def train(output, network=StatefulClassifier(), **options):  # noqa: B008
        data = jaxcnn.load_dataset(pets, size=8)
        settings = {"batch_size": 6, "epochs": 6, "learning_rate": 0.05, "flip": "horizontal"}
        return jaxcnn.train(data=data, network=network, output=output, **settings, **options)

    run = train("a")
    assert run.history[-1]["test_accuracy"] == 1
    with pytest.raises(KeyboardInterrupt):
        train("b", progress=create_interrupting_callback(5))
    train("b", resume=True)
    assert_same_run("b", "a")
    with pytest.raises(JaxcnnError, match=r"does not match StatefulClassifier: .* has shape"):
        train("b", StatefulClassifier(5), resume=True)

    classifier = jaxcnn.load_model("a", StatefulClassifier())
    images = np.random.default_rng(0).random((2, 8, 8, 3), np.float32)
    assert_close(
        classifier(images), StatefulClassifier().apply(classifier.variables, images, False)
    )
    assert jaxcnn.evaluate(classifier, pets).accuracy == 1
    assert jaxcnn.explain(classifier, images[0]).heatmap.shape == (8, 8)
    assert jaxcnn.export_onnx(classifier, "a.onnx") < 1e-5
    assert "own Flax module" in run_cli("predict", "--model=a", pets)[2]
    with pytest.raises(JaxcnnError, match=r"expected logits of shape \(2, 3\)"):
        jaxcnn.train(data=pets, network=MeanClassifier())


def test_run_continues_from_model_with_new_classes_and_excludes_its_training_images(pets, run_cli):
    earlier = jaxcnn.train(data=pets, output="a", **TINY_SETTINGS).classifier
    write_class_directories(Path("more"), {"ant": 6}, seed=1)
    Path("more/ant").rename(pets / "ant")
    settings = {"data": pets, "weights": "a", "seed": 5, "epochs": 1, "backend": "reference"}
    run = jaxcnn.train(freeze="block1", learning_rate=1e-9, weight_decay=0.1, **settings)
    params, earlier_params = (model.variables["params"] for model in (run.classifier, earlier))
    assert run.classifier.architecture == earlier.architecture
    assert run.classifier.classes == ("ant", *earlier.classes)
    jax.tree.map(np.testing.assert_array_equal, params["trunk"], earlier_params["trunk"])
    assert_close(
        params["head"]["logits"]["kernel"][:, 1:], earlier_params["head"]["logits"]["kernel"]
    )
    evaluation = jaxcnn.evaluate(run.classifier, pets)
    old_paths = evaluation.listing.items[evaluation.split.labels > 0]
    Path(pets / "ant").rename("more/ant")
    assert set(old_paths) <= set(jaxcnn.evaluate(earlier, pets).listing.items)
    assert (
        "network is 'lenet5', but a has 'tutorial'"
        in run_cli("train", "--weights=a", "--network=lenet5")[2]
    )


def test_finetune_trains_head_and_then_trunk_and_resumes(pets):
    earlier = jaxcnn.train(data=pets, output="a", **TINY_SETTINGS).classifier

    def finetune(output, **options):
        settings = {"data": pets, "weights": "a", "batch_size": 6, "backend": "reference"}
        return jaxcnn.train("finetune", output=output, **settings, **options)

    run = finetune("b")
    assert run.history[0]["test_loss"] < finetune("d", head_epochs=0).history[0]["test_loss"] - 0.1
    kernels = [
        model.variables["params"]["trunk"]["conv1_1"]["kernel"]
        for model in (run.classifier, earlier)
    ]
    assert not np.array_equal(*kernels)
    with pytest.raises(KeyboardInterrupt):
        finetune("c", progress=create_interrupting_callback(2))
    finetune("c", resume=True)
    assert_same_run("c", "b")


def test_finetune_keeps_the_batch_statistics_of_a_resnet(pets, resnet):
    settings = {"data": pets, "weights": resnet[1], "size": 16, "backend": "reference"}
    run = jaxcnn.train("finetune", **settings, epochs=1)
    stats = run.classifier.variables["batch_stats"]["trunk"]
    np.testing.assert_array_equal(stats["bn1"]["mean"], resnet[0].state_dict()["bn1.running_mean"])


@pytest.mark.parametrize(
    ("name", "create_torch_optimizer"),
    [
        ("adam", torch.optim.Adam),
        ("adamw", torch.optim.AdamW),
        ("sgd", lambda *args, **options: torch.optim.SGD(*args, momentum=0.9, **options)),
    ],
)
def test_optimizer_with_weight_decay_and_cosine_schedule_matches_pytorch(
    name, create_torch_optimizer
):
    config = TrainConfig(optimizer=name, learning_rate=0.1, weight_decay=0.3, schedule="cosine")
    params, *gradients = np.random.default_rng(0).normal(size=(6, 7)).astype(np.float32)
    tensor = torch.tensor(params, requires_grad=True)
    torch_optimizer = create_torch_optimizer([tensor], lr=0.1, weight_decay=0.3)
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(torch_optimizer, 5)
    optimizer = create_optimizer(config, 5, 1)
    state = optimizer.init(params)
    for gradient in gradients:
        updates, state = optimizer.update(gradient, state, params)
        params = optax.apply_updates(params, updates)
        tensor.grad = torch.tensor(gradient)
        torch_optimizer.step()
        scheduler.step()
    assert_close(params, tensor.detach())


def test_trapezoid_schedule_is_constant_for_a_third_of_the_steps():
    optimizer = create_optimizer(TrainConfig(learning_rate=1, schedule="trapezoid"), 6, 1)
    params = np.zeros(1, np.float32)
    state = optimizer.init(params)
    rates = []
    for _ in range(6):
        updates, state = optimizer.update(params - 1, state, params)
        rates.append(updates.item())
    assert rates == pytest.approx([1, 1, 1, 0.75, 0.5, 0.25], rel=1e-3)


def test_early_stopping_keeps_best_validation_epoch_whatever_the_test_set():
    rng = np.random.default_rng(0)
    train_data = (rng.random((40, 8, 8, 3)), np.arange(40) % 2)
    test_images = rng.random((10, 8, 8, 3))

    def train(output, test_labels, **options):
        settings = TINY_SETTINGS | {
            "epochs": 60,
            "early_stopping": 3,
            "learning_rate": 0.01,
            "batch_size": 8,
        }
        data = (train_data, (test_images, test_labels))
        return jaxcnn.train(data=data, output=output, **settings, **options)

    labels = np.arange(10) % 2
    run = train("a", labels)
    assert len(run.history) == run.best_epoch + 3 < 60
    probabilities = jaxcnn.load_model("a").predict(list(test_images))
    loss = -np.log(probabilities[np.arange(10), labels]).mean()
    assert loss == pytest.approx(run.history[run.best_epoch - 1]["test_loss"], rel=1e-4)
    with pytest.raises(KeyboardInterrupt):
        train("b", 1 - labels, progress=create_interrupting_callback(7))
    for _ in range(2):
        assert len(train("b", 1 - labels, resume=True).history) == len(run.history)
    assert Path("b/model.safetensors").read_bytes() == Path("a/model.safetensors").read_bytes()


def read_event_values(directory):
    """Parse the records of TensorBoard's format: a length, a checksum, the data and a checksum."""
    (path,) = Path(directory).iterdir()
    contents = path.read_bytes()
    while contents:
        length = int.from_bytes(contents[:8], "little")
        event = event_pb2.Event.FromString(contents[12 : 12 + length])
        contents = contents[16 + length :]
        yield from ((value.tag, event.step, value) for value in event.summary.value)


def test_tensorboard_and_mistakes_are_written(pets, run_cli):
    run = jaxcnn.train(
        data=pets,
        output="a",
        tensorboard=True,
        **TINY_SETTINGS | {"epochs": 8, "learning_rate": 0.01},
    )
    values = {(tag, step): value for tag, step, value in read_event_values("a/tensorboard")}
    for row in run.history:
        assert values["loss/test", row["epoch"]].simple_value == pytest.approx(row["test_loss"])
    assert values["preview", 8].image.width > 96

    write_class_directories(Path("new"), {"cat": 2, "dog": 2}, seed=1)
    Path("new/cat/0.png").rename("new/dog/=wrong.png")
    exit_code, stdout, _ = run_cli("evaluate", "--model=a", "--data=new")
    assert exit_code == 0
    assert "accuracy 75.00%, balanced accuracy 83.33%" in stdout
    (row,) = csv.DictReader(Path("evaluation/mistakes.csv").read_text("utf-8-sig").splitlines())
    assert (Path(row["path"]).name, row["label"], row["prediction"]) == ("=wrong.png", "dog", "cat")
