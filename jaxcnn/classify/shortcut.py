"""Shortcut learning: a network classifies by color unless hue augmentation removes that cue."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Unpack

import numpy as np

from jaxcnn.classify.config import TrainConfig
from jaxcnn.classify.run import load_training_data, run_training
from jaxcnn.classify.sheets import create_thumbnail
from jaxcnn.config.settings import ShortcutSettings
from jaxcnn.images.display import encode_png
from jaxcnn.images.sheet import Panel, draw_sheet
from jaxcnn.training.task import TrainProgress

_HUE_BY_EXPERIMENT = {"without the cure": 0.0, "with hue augmentation": 0.5}


@dataclass(frozen=True)
class ShortcutResult:
    """The result of `color_shortcut`. A notebook displays it as its sheet.

    Attributes:
        accuracies: For the name of each experiment, the accuracy on the training images and the
            accuracy on the test images, whose hues are swapped.
        sheet: An image of ten training examples, and of each classifier's test predictions.
    """

    accuracies: dict[str, tuple[float, float]]
    sheet: np.ndarray = field(repr=False)

    def _repr_png_(self) -> bytes:
        return encode_png(self.sheet)


def _create_panels(titles: list[str], images: np.ndarray) -> list[Panel]:
    return [(title, create_thumbnail(image)) for title, image in zip(titles, images, strict=True)]


def color_shortcut(
    *,
    progress: Callable[[TrainProgress], None] = lambda _: None,
    **settings: Unpack[ShortcutSettings],
) -> ShortcutResult:
    """Train on digits whose background hue predicts the label, and test with the hues swapped.

    It trains once without and once with hue augmentation, and writes no run directory.

    Args:
        progress: A callback that receives the `TrainProgress` events of both runs.
        **settings: Fields of `TrainConfig`. The experiment overrides `data` and `hue`.

    Returns:
        The accuracies of both classifiers, and a contact sheet.

    Raises:
        JaxcnnError: If a setting is unknown or invalid, or the loss is no longer finite.
    """
    base_config = TrainConfig.load(**settings | {"data": "colored-digits"}).resolve_defaults()
    data = load_training_data(base_config)
    digits = np.arange(10)  # The first ten examples of each split are the digits 0 to 9.

    train_titles = [f"a {digit}" for digit in digits]
    rows = {"trained on": _create_panels(train_titles, data.train.images[digits])}
    accuracies = {}
    for name, hue in _HUE_BY_EXPERIMENT.items():
        config = TrainConfig.load(base_config, hue=hue)
        classifier = run_training(config, data, {}, None, progress).classifier
        train_predictions = classifier.compute_probabilities(data.train).argmax(1)
        test_predictions = classifier.compute_probabilities(data.test).argmax(1)
        accuracies[name] = (
            np.mean(train_predictions == data.train.labels),
            np.mean(test_predictions == data.test.labels),
        )
        test_titles = [f"read as {prediction}" for prediction in test_predictions[:10]]
        rows[name] = _create_panels(test_titles, data.test.images[digits])
    sheet = draw_sheet([[(title, draw_sheet([panels]))] for title, panels in rows.items()])
    return ShortcutResult(accuracies, sheet)
