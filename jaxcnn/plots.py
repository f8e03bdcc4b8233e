"""Plots as PNG data. They are drawn without pyplot, which would change global state."""

import io
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from jaxcnn.images.sheet import find_font


def plot_curves(history: list[dict[str, float]]) -> bytes:
    """Return the training curves as PNG: by epoch for a classifier, by step for a generator."""
    figure = _plot_epoch_curves(history) if "epoch" in history[0] else _plot_step_curves(history)
    return _encode_figure(figure)


def _plot_epoch_curves(history: list[dict[str, float]]) -> Figure:
    figure = Figure(figsize=(9, 3.5), layout="constrained")
    loss_axes, accuracy_axes = figure.subplots(1, 2)
    epochs = [row["epoch"] for row in history]
    splits = [split for split in ("train", "test", "validation") if f"{split}_loss" in history[0]]
    for axes, metric in ((loss_axes, "loss"), (accuracy_axes, "accuracy")):
        for split in splits:
            axes.plot(epochs, [row[f"{split}_{metric}"] for row in history], "o-", label=split)
        axes.set(xlabel="epoch", title=metric.capitalize())
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        axes.grid(alpha=0.3)
        axes.legend()
    accuracy_axes.yaxis.set_major_formatter(PercentFormatter(1))
    return figure


def _plot_step_curves(history: list[dict[str, float]]) -> Figure:
    names = [name for name in history[0] if name.startswith("train_")]
    figure = Figure(figsize=(3.2 * len(names), 3), layout="constrained")
    for axes, name in zip(figure.subplots(1, len(names)), names, strict=True):
        axes.plot([row["step"] for row in history], [row[name] for row in history], ".-")
        axes.set(xlabel="step", title=name.removeprefix("train_").capitalize())
        axes.set_ylim(bottom=0)
        axes.grid(alpha=0.3)
    return figure


def plot_confusion(counts: np.ndarray, classes: Sequence[str]) -> bytes:
    """Return the confusion matrix `counts` as PNG, with each cell colored by its row fraction.

    The labels include the class indices, in case no installed font supports the class names.
    """
    class_count = len(classes)
    size_inches = min(3.5 + 0.45 * class_count, 16)
    figure = Figure(figsize=(size_inches, size_inches), layout="constrained")
    axes = figure.subplots()
    row_fractions = counts / counts.sum(1, keepdims=True).clip(1)
    axes.imshow(row_fractions, cmap="Blues", vmin=0, vmax=1)
    axes.set(xlabel="predicted", ylabel="true")
    if class_count <= 60:
        tick_labels = [f"{label}: {name[:30]}" for label, name in enumerate(classes)]
        # Without parse_math=False, a name with two dollar signs would be read as a formula.
        text_options: dict[str, Any] = {
            "font": Path(find_font("".join(tick_labels))),
            "parse_math": False,
        }
        axes.set_xticks(range(class_count), tick_labels, rotation=45, ha="right", **text_options)
        axes.set_yticks(range(class_count), tick_labels, **text_options)
    if class_count <= 25:
        for row, column in np.argwhere(counts):
            text_color = "white" if row_fractions[row, column] > 0.5 else "black"
            axes.text(column, row, counts[row, column], ha="center", va="center", color=text_color)
    return _encode_figure(figure)


def _encode_figure(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(buffer, format="png", dpi=120)
    return buffer.getvalue()
