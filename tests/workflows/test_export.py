"""ONNX export. Each file runs in onnxruntime with a batch size that the export did not check."""

import json
from pathlib import Path

import jax
import numpy as np
import onnxruntime
import pytest

import jaxcnn
from jaxcnn.classify.classifier import Classifier, compute_variable_shapes
from jaxcnn.classify.config import Architecture
from jaxcnn.data.dataset import Origin
from jaxcnn.generators.trained import TrainedGenerator
from jaxcnn.weights import onnx_graph
from tests.support import (
    create_random_variables,
    create_scene,
    run_torch_generator,
    save_random_generator,
)


def create_classifier(**settings):
    architecture = Architecture.load(**settings).resolve_defaults()
    variables = create_random_variables(compute_variable_shapes(architecture, 2))
    return Classifier(architecture, variables, ("cat", '狐"'), Origin("", 0, 0), "stretch")


@pytest.mark.parametrize(
    "settings",
    [
        {
            "widths": [3],
            "size": 9,
            "fill": "edge",
            "pooling": "stochastic",
            "activation": "sigmoid",
        },
        {"widths": [2, 3], "size": 12, "fill": 0.5, "padding": "full", "pyramid": [1, 2]},
        {"network": "lenet5", "widths": [2, 3, 4]},
        {"network": "speedrun", "widths": [2, 3, 4], "size": 12},
        {"network": "speedrun", "widths": [2, 3], "size": 13, "stem_stride": 2},
        {"network": "resnet18", "widths": [2, 3, 4, 5], "size": 66},
        {"network": "dinov2-small", "widths": [64], "size": 30},
    ],
)
def test_classifier_matches_jax(settings):
    classifier = create_classifier(**settings)
    jaxcnn.export_onnx(classifier, "a.onnx")
    session = onnxruntime.InferenceSession("a.onnx")
    images = np.stack(
        [create_scene(classifier.size, classifier.size, seed) for seed in (0, 1)] * 2
    )[:3]
    probabilities, logits = session.run(None, {"images": images})
    np.testing.assert_allclose(logits, classifier(images), atol=1e-4)
    np.testing.assert_allclose(probabilities, jax.nn.softmax(logits), atol=1e-6)
    assert json.loads(session.get_modelmeta().custom_metadata_map["classes"]) == ["cat", '狐"']


@pytest.mark.parametrize("kind", ["feed-forward", "cyclegan"])
def test_command_exports_generator_that_matches_pytorch(kind, run_cli):
    network = save_random_generator(kind, "g.pth", width=2)
    command = ["export", "--model=g.pth", "--output=a.onnx", "--size", 21, 30]
    assert run_cli(*command)[0] == 0
    image = create_scene(21, 30)
    (actual,) = onnxruntime.InferenceSession("a.onnx").run(None, {"images": image[None]})
    np.testing.assert_allclose(actual[0], run_torch_generator(network, image).clip(0, 1), atol=1e-4)
    assert run_cli(*command)[0] == 0
    Path("a.onnx").write_bytes(b"another program's model")
    assert "is not a jaxcnn result" in run_cli(*command)[2]


@pytest.mark.parametrize("kind", ["feed-forward-noise", "cyclegan-reflect"])
def test_own_generator_kinds_match_jax(kind):
    model = jaxcnn.Generator(kind, 2, 0)
    generator = TrainedGenerator(model, create_random_variables(model.param_shapes))
    assert jaxcnn.export_onnx(generator, "a.onnx", size=(16, 20)) < 1e-4


def test_wrong_translation_is_detected_and_writes_nothing(monkeypatch):
    monkeypatch.setitem(onnx_graph._ELEMENTWISE_OPERATORS, "max", "Min")
    with pytest.raises(jaxcnn.JaxcnnError, match="onnxruntime differs from JAX"):
        jaxcnn.export_onnx(create_classifier(widths=[3], size=8), "a.onnx")
    assert not Path("a.onnx").exists()
