"""The programs and the schedule of the `accelerator` backend, which any device can inspect."""

import re
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import jax
import numpy as np
import pytest

import jaxcnn
from jaxcnn.generators.tiled_inference import select_tile_size
from jaxcnn.ops import backend as backend_module
from jaxcnn.ops import compilation
from jaxcnn.style.optimization import step_loop
from jaxcnn.training import devices, dispatch
from tests.support import create_scene

BACKEND = jaxcnn.select_backend("accelerator", "bfloat16")
MODELS = {
    "tutorial": partial(jaxcnn.build_network, widths=[8, 16]),
    "lenet5": partial(jaxcnn.build_network, "lenet5"),
    "speedrun": partial(jaxcnn.build_network, "speedrun", widths=[8, 8, 8], residual=True),
    "resnet18": partial(jaxcnn.build_network, "resnet18", widths=[4, 8, 8, 8]),
    "feed-forward": partial(jaxcnn.Generator, "feed-forward", 4, 1),
    "discriminator": partial(jaxcnn.PatchGAN, 4),
}


@pytest.fixture
def sync_every_step():
    """Override the fixture in conftest.py, so that the backend selects the dispatch size."""


def lower_gradient(name):
    """Return the lowered gradient for a batch of two, and the shapes of its results."""
    model = MODELS[name](backend=BACKEND)
    images = jax.ShapeDtypeStruct((2, 32, 32, 3), np.float32)
    variables = jax.eval_shape(model.init, jax.random.key(0), images)
    options = {"mutable": ["batch_stats"], "rngs": {"dropout": jax.random.key(0)}}
    if not isinstance(model, jaxcnn.Generator | jaxcnn.PatchGAN):
        options["train"] = True

    def compute_loss(params, variables, images):
        outputs, stats = model.apply(variables | {"params": params}, images, **options)
        return outputs.var(), (outputs, stats)

    lowered = jax.jit(jax.grad(compute_loss, has_aux=True)).lower(
        variables["params"], variables, images
    )
    return lowered, jax.tree.leaves(lowered.out_info)


@pytest.mark.parametrize("name", MODELS)
def test_convolutions_are_16_bit_and_sums_and_results_are_float32(name):
    lowered, results = lower_gradient(name)
    lines = lowered.as_text().splitlines()
    convolutions = [line for line in lines if "stablehlo.convolution" in line]
    float32_count = sum("xf32>" in line for line in convolutions)
    assert float32_count == (name == "speedrun") < len(convolutions)  # Its whitening is float32.
    assert {result.dtype.name for result in results} == {"float32"}
    batch_sums = [line for line in lines if "stablehlo.add across dimensions = [0" in line]
    assert batch_sums
    assert not [line for line in batch_sums if "bf16" in line and "x0x" not in line]  # Empty


def test_activations_stay_16_bit_between_blocks():
    model = MODELS["speedrun"](backend=BACKEND)
    initialize = partial(model.init, mutable=True)
    shapes = jax.eval_shape(initialize, jax.random.key(0), np.zeros((2, 32, 32, 3), np.float32))
    assert [leaf.dtype.name for leaf in jax.tree.leaves(shapes["intermediates"])] == [
        "bfloat16"
    ] * 3


def test_gradient_has_only_the_multiply_adds_of_direct_convolutions():
    lowered, _ = lower_gradient("tutorial")
    multiply_add_count = 0
    pattern = r"convolution.*?x\[(.*?)\].*, tensor<(\S+)xbf16>\) -> tensor<(\S+)xbf16>"
    for kernel_layout, kernel, output in re.findall(pattern, lowered.as_text()):
        kernel_shape, output_shape = (list(map(int, text.split("x"))) for text in (kernel, output))
        output_channels = kernel_shape[kernel_layout.split(", ").index("o")]
        multiply_add_count += np.prod(output_shape) * np.prod(kernel_shape) // output_channels
    layers = [32 * 32 * 3 * 8, 32 * 32 * 8 * 8, 16 * 16 * 8 * 16, 16 * 16 * 16 * 16]
    # Each layer has a forward pass and two gradients, but the images need no gradient.
    assert multiply_add_count == 2 * 9 * (3 * sum(layers) - layers[0])


def test_an_epoch_takes_a_few_dispatches_of_one_program_without_images(monkeypatch):
    dispatches = []
    generate_dispatches = dispatch.generate_dispatches

    def record_dispatches(*arguments):
        for step_count, batches in generate_dispatches(*arguments):
            dispatches.append((step_count, batches.inputs, batches.targets.indices.shape))
            yield step_count, batches

    monkeypatch.setattr(dispatch, "generate_dispatches", record_dispatches)
    images = np.random.default_rng(0).integers(0, 256, (310, 4, 4, 3), np.uint8)
    labels = np.arange(310) % 2
    data = (images[:300], labels[:300]), (images[300:], labels[300:])
    jaxcnn.train(data=data, widths=[2], size=4, batch_size=1, epochs=1, backend="accelerator")
    assert dispatches == [(256, None, (1, 256)), (44, None, (1, 256))]


def test_a_style_stage_takes_a_few_dispatches_and_resumes_exactly(fast_settings, monkeypatch):
    step_counts = []
    run_steps = step_loop.StepLoop.run_steps
    monkeypatch.setattr(
        step_loop.StepLoop,
        "run_steps",
        lambda *args: step_counts.append(args[2]) or run_steps(*args),
    )
    layers = {"content_layers": "relu1_1", "style_layers": "relu1_1"}
    settings = fast_settings | layers | {"steps": 40, "backend": "accelerator"}
    stylizer = jaxcnn.Stylizer(create_scene(32, 32, 1), **settings)
    expected = stylizer(create_scene(32, 32))
    assert step_counts == [1, 16, 16, 8]

    def interrupt(event):
        if event.step == 16:
            raise KeyboardInterrupt

    with pytest.raises(jaxcnn.Interrupted):
        stylizer(create_scene(32, 32), progress=interrupt, state_file="state")
    result = stylizer(create_scene(32, 32), state_file="state", resume=True)
    assert result.history == expected.history
    np.testing.assert_array_equal(result, expected)


@pytest.mark.parametrize(
    ("platform", "attributes", "expected"),
    [
        ("gpu", {"compute_capability": "7.5"}, False),
        ("gpu", {"compute_capability": "8.0"}, True),
        ("gpu", {"compute_capability": "12.0"}, True),
        ("gpu", {"compute_capability": "gfx942"}, True),
        ("tpu", {}, True),
    ],
)
def test_bfloat16_is_used_only_on_cards_that_have_it(monkeypatch, platform, attributes, expected):
    memory = {"bytes_limit": 16 * 10**9, "bytes_in_use": 3 * 10**9}
    device = SimpleNamespace(**attributes, memory_stats=lambda: memory)
    monkeypatch.setattr(jax, "default_backend", lambda: platform)
    monkeypatch.setattr(jax, "local_devices", lambda: [device])
    uncached_check = backend_module.supports_bfloat16.__wrapped__
    monkeypatch.setattr(backend_module, "supports_bfloat16", uncached_check)
    backend = jaxcnn.select_backend()
    assert np.dtype(backend.activation_dtype).name == ("bfloat16" if expected else "float32")
    assert backend.memory_budget == 4


def test_xla_accepts_the_gpu_options_and_xla_flags_override_them(monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    monkeypatch.setenv("XLA_FLAGS", "")
    assert compilation.select_compiler_options() == compilation.GPU_COMPILER_OPTIONS
    assert compilation.TopLevelProgram(lambda x: x + 1)(1) == 2  # XLA rejects an unknown option.
    monkeypatch.setenv("XLA_FLAGS", "--xla_gpu_autotune_level=4")
    assert list(compilation.select_compiler_options()) == ["xla_gpu_enable_triton_gemm"]


@pytest.mark.parametrize(
    ("size", "gigabytes", "expected"),
    [
        ((100, 80), 20, 512),
        ((700, 1100), 20, 2048),
        ((3000, 4000), 20, 4096),
        ((3000, 4000), 3, 2048),
    ],
)
def test_a_generator_tile_covers_the_image_if_memory_allows(size, gigabytes, expected):
    model = jaxcnn.Generator(backend=BACKEND)
    assert select_tile_size(model, size, gigabytes) == expected
    assert (
        select_tile_size(model.clone(backend=replace(BACKEND, generator_tile_size=64)), size, 1)
        == 64
    )


@pytest.mark.parametrize(("local_rows", "expected_reads"), [([2, 3], [7, 1]), ([], [5])])
def test_a_host_decodes_only_its_rows(monkeypatch, local_rows, expected_reads):
    reads = []

    class RecordingImages:
        def __getitem__(self, indices):
            reads.extend(indices)
            return np.stack([np.full((2, 2, 3), index, np.uint8) for index in indices])

    monkeypatch.setattr(jax, "process_count", lambda: 2)
    monkeypatch.setattr(devices.DeviceMesh, "list_local_rows", lambda *_: np.array(local_rows, int))
    indices = np.array([5, 3, 7, 1])
    batch = devices.LocalImages(RecordingImages())[indices]
    assert reads == expected_reads
    assert batch.shape == (4, 2, 2, 3)
    assert batch[local_rows, 0, 0, 0].tolist() == indices[local_rows].tolist()
