"""TensorBoard event files, for the setting `tensorboard`."""

from pathlib import Path
from typing import Any

import numpy as np

from jaxcnn.errors import JaxcnnError
from jaxcnn.images.pixels import convert_to_uint8
from jaxcnn.training.task import Metrics


def import_summary_writer() -> Any:
    try:
        from tensorboardX import SummaryWriter
    except ImportError:
        raise JaxcnnError(
            "tensorboard needs the tensorboard extra: pip install tensorboardX"
        ) from None
    return SummaryWriter


class EventWriter:
    """Writes each row of metrics once, under the run's epoch or step."""

    def __init__(self, run_directory: Path, unit: str) -> None:
        # A resumed run writes all its rows again, and `purge_step` hides those of earlier files.
        self._writer = import_summary_writer()(
            str(run_directory.absolute() / "tensorboard"), purge_step=0
        )
        self._unit = unit
        self._row_count = 0

    def write_rows(self, history: list[Metrics]) -> None:
        for row in history[self._row_count :]:
            for name in sorted(row.keys() - {self._unit}):
                split, _, metric = name.partition("_")
                self._writer.add_scalar(
                    f"{metric}/{split}" if metric else name, row[name], row[self._unit]
                )
        self._row_count = len(history)
        self._writer.flush()

    def write_preview(self, image: np.ndarray, row: Metrics) -> None:
        self._writer.add_image(
            "preview", convert_to_uint8(image), row[self._unit], dataformats="HWC"
        )

    def close(self) -> None:
        self._writer.close()
