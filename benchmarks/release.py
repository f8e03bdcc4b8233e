"""Runs `stylize.py` from this checkout, or from the checkout of another release."""

from dataclasses import dataclass
from pathlib import Path

from benchmarks.timing import REPOSITORY_ROOT, Measurement, download_weights, run_python

_DISTANCE_PROGRAM = """
import sys
checkout, weights, style, *images = sys.argv[1:]
sys.path.insert(0, checkout)
import jaxcnn
stylizer = jaxcnn.Stylizer(style, weights=weights)
print([stylizer.distance(image) for image in images])
"""


@dataclass(frozen=True)
class Release:
    checkout: Path | None  # None is this checkout.
    cache_directory: Path
    output_path: Path

    def stylize(self, content_path: Path, style_path: Path, *flags: object) -> Measurement:
        self.output_path.unlink(missing_ok=True)  # jaxcnn does not replace a file from PyTorch.
        return run_python(
            (self.checkout or REPOSITORY_ROOT) / "stylize.py",
            *("--content", content_path, "--style", style_path, "--output", self.output_path),
            *("--weights", download_weights("vgg16"), *flags),
            JAX_COMPILATION_CACHE_DIR=str(self.cache_directory),
        )

    def compare_style_distance(self, style_path: Path, image_path: Path) -> str:
        """Describe the style distance of `image_path`, relative to this release's last output."""
        checkout = self.checkout or REPOSITORY_ROOT
        arguments = (checkout, download_weights("vgg16"), style_path, image_path, self.output_path)
        actual, baseline = run_python("-c", _DISTANCE_PROGRAM, *arguments).parse_result()
        return f"style distance {actual / baseline:.2f} x baseline"
