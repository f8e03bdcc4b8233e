import io
import subprocess
import sys
from importlib import metadata
from types import SimpleNamespace

import jax
import nbclient
import nbformat
import numpy as np
import pytest
from IPython.core.inputtransformer2 import TransformerManager
from PIL import Image

import jaxcnn
from tests.support import ROOT, assert_close, create_interrupting_callback, create_scene

PARAMETERS_CELL = """
DATA, EPOCHS, TRANSFER_SIZE, SIZE, STEPS, FRAMES = "pets", 2, 32, 48, 2, 2
NETWORK = dict(steps=2, width=1, blocks=0, size=8, crop_size=8, batch_size=1)
NETWORK |= dict(content_layers="relu1_1", style_layers="relu1_1")

from pathlib import Path
import jaxcnn.workflows.reconstruction, jaxcnn.weights.pretrained, jaxcnn.workflows.contact_sheet
import dataclasses, jaxcnn.ops.backend as backends  # Direct convolutions compile faster.
backends.CPU_BACKEND = dataclasses.replace(backends.CPU_BACKEND, convolution="direct")
jaxcnn.workflows.contact_sheet._CELL_LENGTH = SIZE
jaxcnn.workflows.reconstruction._BLOCKS = range(1, 2)
jaxcnn.weights.pretrained.download = lambda network: Path({files!r}[network])
"""
INTERRUPTED_CELL = """
import signal
signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores SIGINT.
interrupt = lambda event: event.step == 1 and signal.raise_signal(signal.SIGINT)
jaxcnn.stylize(photo, painting, size=SIZE, steps=STEPS, progress=interrupt)
"""


def test_tour_runs_and_interrupted_cell_keeps_partial_result(pets, weights_file, resnet):
    notebook = nbformat.read(ROOT / "notebooks/tour.ipynb", 4)
    cells_by_tag = {tag: cell for cell in notebook.cells for tag in cell.metadata.get("tags", [])}
    files = {"vgg16": str(weights_file), "resnet18": str(resnet[1])}
    cells_by_tag["parameters"].source = PARAMETERS_CELL.format(files=files)
    interrupted_cell = nbformat.v4.new_code_cell(
        INTERRUPTED_CELL, metadata={"tags": ["raises-exception"]}
    )
    notebook.cells += [
        interrupted_cell,
        nbformat.v4.new_code_cell("import sys; sys.last_value.result"),
    ]
    nbclient.NotebookClient(notebook, timeout=300, skip_cells_with_tag="install").execute()

    cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
    cell_mime_types = [
        [mime_type for output in cell.outputs for mime_type in output.get("data", {})]
        for cell in cells
    ]
    image_counts = [mime_types.count("image/png") for mime_types in cell_mime_types[5:]]
    assert image_counts == [1] * 16 + [0, 0, 1]
    assert cell_mime_types[-3].count("image/gif") == 1
    for cell, mime_types in zip(cells, cell_mime_types, strict=True):
        if "Live()" in cell.source:
            assert mime_types.count("text/html") == 1
            assert '<progress value="1.000">' in str(cell.outputs)
    assert len(interrupted_cell.outputs[0].traceback) == 1


@pytest.mark.parametrize(
    ("versions", "expected_pins"),
    [
        ({"jax": "0.11.1", "jaxlib": "0.11.0", "flax": "0.12.0"}, "jax==0.11.1 jaxlib==0.11.0"),
        ({"jax": "0.9.2", "jaxlib": "0.9.2"}, ""),
        ({}, ""),
    ],
)
def test_install_cell_pins_supported_jax(versions, expected_pins, monkeypatch):
    cells = nbformat.read(ROOT / "notebooks/tour.ipynb", 4).cells
    (cell,) = [cell for cell in cells if "install" in cell.metadata.get("tags", [])]
    distributions = [SimpleNamespace(name=name) for name in versions]
    monkeypatch.setattr(metadata, "distributions", lambda: distributions)
    monkeypatch.setattr(metadata, "version", versions.__getitem__)
    commands = []

    def run_line_magic(name, line):
        commands.append(f"{name} {line.format_map(namespace)}".strip())

    namespace = {"get_ipython": lambda: SimpleNamespace(run_line_magic=run_line_magic)}
    exec(TransformerManager().transform_cell(cell.source), namespace)
    packages = "ipywidgets av opencv-python-headless onnx onnxruntime"
    assert commands == [f"pip install -q .. {packages} {expected_pins}".strip()]


def test_import_is_lazy_and_initializes_no_backend():
    program = """
import sys, jaxcnn
assert not {"jax", "numpy", "huggingface_hub"} & set(sys.modules)
from jax._src import xla_bridge
assert all(getattr(jaxcnn, name) for name in jaxcnn.__all__)
assert not xla_bridge.backends_are_initialized()
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_loaded_image_displays_as_png_and_behaves_as_array():
    pixels = (create_scene(9, 7) * 255).astype(np.uint8)
    image = jaxcnn.load_image(pixels)
    np.testing.assert_array_equal(Image.open(io.BytesIO(image._repr_png_())), pixels)
    assert image[0]._repr_png_() is None
    assert type(image.mean()) is np.float32
    assert type(image * 255) is np.ndarray


def test_all_image_source_types_return_same_result(vgg, pets):
    pixels = (create_scene(16, 16) * 255).astype(np.uint8)
    Image.fromarray(pixels).save("a.png")
    arrays = [pixels / np.float32(255), pixels, pixels / 255, jax.numpy.asarray(pixels)]
    config = jaxcnn.StyleConfig(content_layers="relu1_1", style_layers="relu1_1")
    classifier = jaxcnn.train("lenet5", data=pets, epochs=1).classifier
    reference_image = create_scene(16, 16, 1)
    objective = jaxcnn.make_objective(vgg, reference_image, reference_image, config)
    for function, other_sources in [
        (classifier.predict, ["a.png", Image.open("a.png")]),
        (lambda x: jaxcnn.perceptual_loss(x, objective), ["a.png", Image.open("a.png")]),
        (
            lambda x: jaxcnn.perceptual_loss(
                reference_image, jaxcnn.make_objective(vgg, x, x, config)
            ),
            [],
        ),
        (lambda x: jaxcnn.VGGFeatures(("relu1_1",)).apply(vgg, x)["relu1_1"], []),
        (lambda x: jaxcnn.augment(jax.random.key(0), x[None], hue=0.2), []),
    ]:
        for source in [*arrays[1:], *other_sources]:
            assert_close(function(source), function(arrays[0]))


def test_interrupted_training_result_contains_classifier(pets):
    with pytest.raises(jaxcnn.Interrupted) as exception_info:
        jaxcnn.train(
            "lenet5", data=pets, epochs=5, batch_size=9, progress=create_interrupting_callback(4)
        )
    result = exception_info.value.result
    assert len(result.history) == 3
    expected = jaxcnn.train("lenet5", data=pets, epochs=3, batch_size=9).classifier
    assert jax.tree.all(
        jax.tree.map(np.array_equal, result.classifier.variables, expected.variables)
    )
