import itertools
from dataclasses import replace

import jax
import numpy as np
import pytest

from jaxcnn import StyleConfig, select_backend
from jaxcnn.models.vgg import prepare_kernels
from jaxcnn.perceptual import loss, tiling
from jaxcnn.perceptual.objective import compute_style_moments, create_objective
from tests.support import assert_close, create_scene


def test_tile_interiors_partition_image_and_have_halos():
    rng = np.random.default_rng(0)
    for _ in range(60):
        stride = int(2 ** rng.integers(5))
        receptive_radius = int(rng.integers(1, 7 * stride))
        size = tuple(int(length) for length in rng.integers(stride, 50 * stride, 2))
        max_pixels = size[0] * size[1] // int(rng.integers(2, 12))
        plan = tiling.plan_tiling(size, max_pixels, stride, receptive_radius)
        for axis, spans in enumerate((plan.row_spans, plan.column_spans)):
            length = size[axis]
            window_length = plan.window_size[axis]
            assert spans[0][1] == 0
            assert spans[-1][2] == length
            for (_, _, previous_stop), (_, next_start, _) in itertools.pairwise(spans):
                assert previous_stop == next_start
            for origin, start, stop in spans:
                window_stop = origin + window_length
                assert origin % stride == start % stride == 0
                assert 0 <= origin <= start <= stop <= window_stop <= length
                assert origin == 0 or start - origin >= receptive_radius
                assert window_stop == length or window_stop - stop >= receptive_radius


def test_windows_of_large_image_fit_in_max_pixels():
    plan = tiling.plan_tiling((3000, 4000), 500_000, stride=16, receptive_radius=70)
    assert 400_000 < plan.window_size[0] * plan.window_size[1] <= 500_000
    assert tiling.plan_tiling((512, 512), 500_000, stride=16, receptive_radius=70) is None


@pytest.mark.parametrize(
    ("size", "has_masks", "settings"),
    [
        ((123, 157), True, {"style_layers": ["relu1_1", "relu3_1"], "content_layers": "relu2_2"}),
        ((19, 645), False, {}),
    ],
)
def test_tiled_loss_and_gradient_match_untiled(vgg, size, has_masks, settings):
    config = StyleConfig.load(**settings)
    content_image = create_scene(*size, 0)
    image = create_scene(*size, 2)
    regions = None
    style_images = [create_scene(40, 48, 1)]
    if has_masks:
        ramp = np.linspace(-1, 2, size[1], dtype=np.float32).clip(0, 1)
        regions = np.dstack([np.broadcast_to(weights, size) for weights in (ramp, 1 - ramp)])
        regions[30:71, 45:90] = 0
        style_images.append(create_scene(40, 48, 3))
    backend = select_backend(precision="float32")
    vgg = prepare_kernels(vgg, backend)
    moments = [
        compute_style_moments(vgg, style_image, config, backend) for style_image in style_images
    ]
    style_targets = jax.tree.map(lambda *arrays: np.concatenate(arrays), *moments)

    def create_budgeted_objective(memory):
        limited = replace(backend, memory_budget=memory)
        return create_objective(vgg, content_image, style_targets, config, limited, regions=regions)

    @jax.jit
    @jax.value_and_grad
    def compute_loss_and_gradient(image, objective):
        return loss.perceptual_loss(image, objective).total

    untiled = create_budgeted_objective(memory=1)
    tiled = create_budgeted_objective(memory=0.015)
    assert untiled.extractor.tiling is None
    assert tiled.extractor.tiling.tile_count > 2
    jax.tree.map(assert_close, tiled.content_targets, untiled.content_targets)
    actual_loss, actual_gradient = compute_loss_and_gradient(image, tiled)
    expected_loss, expected_gradient = compute_loss_and_gradient(image, untiled)
    assert_close(actual_loss, expected_loss, 1e-5)
    assert_close(actual_gradient, expected_gradient, 1e-4)
