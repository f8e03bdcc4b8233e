"""Compares the images of the default style recipe with those of its alternatives.

    python -m benchmarks.style_quality --content a.jpg b.jpg --style c.jpg d.jpg --output DIRECTORY

The n-th content image is paired with the n-th style image. The directory receives each result and
a sheet for each pair. Results that it already contains are reused.
"""

import argparse
import statistics
from pathlib import Path
from typing import Any

import numpy as np

import jaxcnn
from jaxcnn.images.sheet import draw_sheet
from jaxcnn.style.faces import detect_faces
from jaxcnn.style.migration import apply_version_1_defaults
from torch_reference.similarity import compute_face_similarity, compute_patch_similarity

_BASELINE = "0.3.0"
VARIANTS: dict[str, Any] = {
    _BASELINE: apply_version_1_defaults(jaxcnn.StyleConfig()),
    "lbfgs": jaxcnn.StyleConfig(optimizer="lbfgs"),
    "default": "default",
    "draft": "draft",
    "fine": "fine",
}


def _measure_pair(
    content_path: Path, style_path: Path, variants: list[str], directory: Path
) -> dict[str, dict[str, float]]:
    """Return the measures of each variant. No optimizer sees the two similarities."""
    stem = f"{content_path.stem}-{style_path.stem}"
    images = {}
    for variant in variants:
        path = directory / f"{stem}-{variant}.png"
        if not path.exists():
            jaxcnn.stylize(content_path, style_path, VARIANTS[variant]).save(path)
        images[variant] = jaxcnn.load_image(path)
    content_image = jaxcnn.stylize(content_path, style_path, steps=0, coarse_to_fine=False).image
    jaxcnn.save_image(
        draw_sheet([[("content", content_image), *images.items()]]), directory / f"{stem}.jpg"
    )
    stylizer = jaxcnn.Stylizer(style_path)
    distances = {variant: stylizer.distance(image) for variant, image in images.items()}
    faces = detect_faces(content_image)
    measures = {}
    for variant, image in images.items():
        face_similarities = [compute_face_similarity(content_image, image, *face) for face in faces]
        measures[variant] = {
            "style distance": distances[variant] / distances[_BASELINE],
            "patch similarity": compute_patch_similarity(content_image, image),
            "face similarity": statistics.mean(face_similarities or [np.nan]),
        }
    return measures


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--content", nargs="+", type=Path, required=True)
    parser.add_argument("--style", nargs="+", type=Path, required=True)
    parser.add_argument("--output", type=Path, required=True)
    parser.add_argument(
        "--variants", nargs="+", choices=VARIANTS, default=["lbfgs", "default", "draft"]
    )
    args = parser.parse_args()
    if len(args.content) != len(args.style):
        parser.error("--content and --style need the same number of images")
    variants = list(dict.fromkeys([_BASELINE, *args.variants]))
    pair_measures = []
    for content_path, style_path in zip(args.content, args.style, strict=True):
        pair_measures.append(_measure_pair(content_path, style_path, variants, args.output))
        print(content_path.name, style_path.name, pair_measures[-1], flush=True)

    names = list(pair_measures[0][_BASELINE])
    print(f"| Variant | {' | '.join(names)} |\n|---|{'---|' * len(names)}")
    for variant in variants:
        columns = np.array([list(measures[variant].values()) for measures in pair_measures]).T
        cells = [
            f"{np.nanmean(column):.2f} ({np.nanmin(column):.2f} to {np.nanmax(column):.2f})"
            for column in columns
        ]
        print(f"| {variant} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
