"""`jaxcnn preview`."""

import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest

import jaxcnn
from jaxcnn import JaxcnnError
from tests.support import create_scene

pytestmark = pytest.mark.usefixtures("image_files")


def test_each_command_reproduces_its_cell(run_cli, weights_file):
    Path("-styles").mkdir()
    shutil.copy("style.png", "-styles/it's $(a).png")
    shutil.copy("photo.png", "-styles/z.png")
    jaxcnn.save_image(create_scene(8, 64), "photo.png")
    updates = []
    result = jaxcnn.preview(
        "photo.png",
        "-styles",
        strengths=[0.4, 2],
        weights=weights_file,
        on_update=updates.append,
        content_layers="relu1_1",
        style_layers="relu1_1",
        style_scale=0.1,
        size=256,
        steps=4,
        schedule=[2],
        backend="reference",
        normalize=True,
    )
    assert [len(update.cells) for update in updates] == [0, 1, 2, 3, 4]
    assert len({update.sheet.tobytes() for update in updates}) == 5
    assert [cell.strength for cell in result.cells] == [0.4, 2, 0.4, 2]
    for cell in (result.cells[0], result.cells[3]):
        assert run_cli(*shlex.split(cell.command)[1:], "--output=full.png")[0] == 0
        assert np.abs(jaxcnn.load_image("full.png") - cell.image).max() < 0.003


def test_command_fills_one_sheet_and_protects_inputs(run_cli, weights_file):
    Path("fast.toml").write_text(
        'transform = "lut"\nsteps = 1\n'
        + "\n".join(f'{name} = "relu1_1"' for name in ("content_layers", "style_layers"))
    )
    command = ["preview", "--content=photo.png", "--style=style.png", "--config=fast.toml"]
    command += ["--weights", weights_file]
    exit_code, stdout, _ = run_cli(*command, "--strength", "0.5", "1")
    assert exit_code == 0
    assert "2: jaxcnn stylize --content photo.png --style style.png --strength 1 --config" in stdout
    assert [path.name for path in Path().glob("*preview*")] == ["photo-preview.png"]
    assert "it is an input" in run_cli(*command, "--output=style.png")[2]
    assert "strength is 'x'" in run_cli(*command, "--strength=x")[2]


def test_invalid_input_is_refused_before_loading_weights():
    Path("broken.png").write_bytes(b"x")
    with pytest.raises(JaxcnnError, match=r"cannot read broken\.png"):
        jaxcnn.preview("photo.png", ["style.png", "broken.png"], weights="missing.pth")
    with pytest.raises(JaxcnnError, match="limit of 200 cells"):
        jaxcnn.preview("photo.png", ["style.png"] * 101, strengths=[1, 2])
    with pytest.raises(JaxcnnError, match="must be paths"):
        jaxcnn.preview(np.zeros((32, 32, 3)), "style.png")
