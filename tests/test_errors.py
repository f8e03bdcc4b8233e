import copy
import pickle

import jax
import numpy as np
import pytest

import jaxcnn
from jaxcnn import JaxcnnError
from jaxcnn.cli.display import format_message
from jaxcnn.errors import Argument, Message

IMAGE = np.zeros((4, 4, 3))


def test_parameters_are_spelled_for_python_and_for_the_command_line():
    remedy = Message(Argument("resume", True), ", ", Argument("deduplicate", False))
    error = JaxcnnError(
        "resume=True.png: ", remedy, ", ", Argument("data_a", "x"), " ", Argument("weights")
    )
    assert str(error) == "resume=True.png: resume=True, deduplicate=False, data_a='x' weights"
    for message in (
        error.message,
        copy.deepcopy(error.message),
        pickle.loads(pickle.dumps(error)).message,
    ):
        actual = format_message(message, {"weights": "vgg19-weights"})
        assert actual == "resume=True.png: --resume, --no-deduplicate, --data-a x --vgg19-weights"


def test_command_names_the_flag(run_cli, tmp_path):
    (tmp_path / "config.toml").touch()
    assert run_cli("train", "--output", ".")[2].endswith("or add --resume\n")


@pytest.mark.parametrize(
    "call",
    [
        lambda: jaxcnn.activation("wrong"),
        lambda: jaxcnn.conv2d(IMAGE, np.ones((3, 3, 3, 1)), padding="wrong"),
        lambda: jaxcnn.conv2d(IMAGE, np.ones((3, 3, 3, 1)), fill="wrong"),
        lambda: jaxcnn.load_vgg("wrong"),
        lambda: jaxcnn.build_network("resnet18", freeze="wrong"),
        lambda: jaxcnn.augment(jax.random.key(0), IMAGE[None], flip="wrong"),
        lambda: jaxcnn.VGGFeatures(("wrong",)).apply({}, IMAGE),
        lambda: jaxcnn.VGGFeatures(("relu1_1",), pooling="wrong").apply({}, IMAGE),
        lambda: jaxcnn.VGGFeatures(("relu1_1",), padding="wrong").apply({}, IMAGE),
    ],
)
def test_unknown_name_is_refused_with_the_choices(call):
    with pytest.raises(JaxcnnError, match="is 'wrong', not one of"):
        call()
