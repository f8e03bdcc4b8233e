from pathlib import Path

import pytest

from jaxcnn import JaxcnnError, StyleConfig, TrainConfig


def test_default_recipes_equal_config_defaults():
    assert StyleConfig.load("default") == StyleConfig()
    assert TrainConfig.load("tutorial").resolve_defaults() == TrainConfig().resolve_defaults()


def test_overrides_take_precedence_over_file_and_defaults():
    # Windows editors write a byte order mark and CRLF line endings.
    Path("custom.toml").write_bytes(b"\xef\xbb\xbfepochs = 7\r\nbatch-size = 8\r\n")
    assert TrainConfig.load("custom.toml", epochs="2") == TrainConfig(epochs=2, batch_size=8)


@pytest.mark.parametrize("layers", [["relu1_1=2", "conv2_1"], "relu1_1=2, conv2_1"])
def test_layer_settings_accept_weights(layers):
    assert StyleConfig.load(style_layers=layers).style_layers == {"relu1_1": 2, "conv2_1": 1}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("strenght = 2", "unknown setting 'strenght'; did you mean strength"),
        ("size = ", "cannot read config"),
        ("size = 'big'", "size is 'big'.*'full'"),
        ("strength = nan", "strength is nan"),
        ("content_weight = -1", "content_weight is -1"),
        ("blend = [0, 0]", "above 0"),
        ("style_layers = ['relu3_4']", "vgg16 has no layer 'relu3_4'; valid: conv1_1 relu1_1"),
    ],
)
def test_invalid_config_error_names_cause(text, message):
    Path("bad.toml").write_text(text)
    with pytest.raises(JaxcnnError, match=message):
        StyleConfig.load("bad.toml")


def test_unknown_recipe_error_lists_valid_recipes():
    with pytest.raises(
        JaxcnnError, match="classic, default, draft, fine, photo, tutorial, tutorial-fast"
    ):
        StyleConfig.load("tutorail")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
def test_config_loads_from_each_notepad_unicode_encoding(encoding):
    text = "\ufeff" * (encoding == "utf-16-be") + "epochs = 7\r\ndata = 'C:\\new\\Fotos für'\r\n"
    Path("custom.toml").write_bytes(text.encode(encoding))
    assert TrainConfig.load("custom.toml") == TrainConfig(epochs=7, data="C:\\new\\Fotos für")


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        ("data = 'Fotos für'".encode("cp1252"), "save it as UTF-8"),
        (rb'data = "C:\Users\me"', r"write a path as 'C:\\my"),
        (rb'data = "images\new"', r"write a path as 'C:\\my"),
        ("data = \u201cimages\u201d\r\nepochs = 2".encode(), "quotes are curly"),
        (b"batch-size = 1\r\nbatch_size = 2", "sets batch_size twice"),
    ],
)
def test_common_editing_errors_are_diagnosed(contents, message):
    Path("custom.toml").write_bytes(contents)
    with pytest.raises(JaxcnnError, match=message):
        TrainConfig.load("custom.toml")
