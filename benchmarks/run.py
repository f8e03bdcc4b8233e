"""Compares jaxcnn with plain and tuned PyTorch, and prints the speedups as a Markdown table.

    python -m benchmarks.run --only tutorial default train

A first run starts with an empty compilation cache. A later run reuses the first run's cache.
"""

import argparse
import tempfile
from collections.abc import Callable
from pathlib import Path

import skimage.data

from benchmarks import classify, clips, generators, kernels, scaling, style, timing

# Each is a function of the parsed arguments and a temporary directory.
BENCHMARKS: dict[str, Callable[[argparse.Namespace, Path], None]] = {
    "startup": classify.benchmark_startup,
    "predict": classify.benchmark_prediction,
    "transfer": classify.benchmark_transfer_learning,
    "inference": generators.benchmark_inference,
    "train-step": generators.benchmark_train_step,
    "memory": style.benchmark_peak_memory,
    "tutorial": style.benchmark_tutorial_recipes,
    "default": style.benchmark_default_recipe,
    "print": style.benchmark_print,
    "video": clips.benchmark_video,
    "photo": clips.benchmark_photo_recipe,
    "preview": clips.benchmark_preview,
    "compiled-call": style.benchmark_compiled_call,
    "kernels": kernels.benchmark_kernels,
    "scaling": scaling.benchmark_scaling,
    "train": classify.benchmark_training,
}
_CIFAR_BENCHMARKS = {"predict", "scaling", "train"}
# These run in subprocesses, so that this process occupies no memory on the host or on a GPU.
_DOWNLOAD_CIFAR = "from jaxcnn.data.cifar10 import download; print(download())"
_DESCRIBE_MACHINE = (
    "import jax, jaxcnn, torch; print(f'jaxcnn {jaxcnn.__version__}, JAX {jax.__version__} and "
    "PyTorch {torch.__version__} on {jax.devices()[0].device_kind}')"
)


def _resolve_path(path: str) -> Path:
    return Path(path).resolve()


def _create_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument(
        "--only",
        nargs="+",
        choices=BENCHMARKS,
        default=list(BENCHMARKS),
        help="The benchmarks to run. The default is all of them.",
    )
    parser.add_argument(
        "--content",
        type=_resolve_path,
        default=Path(skimage.data.data_dir, "coffee.png"),
        help="The content image. The default is scikit-image's cup of coffee.",
    )
    parser.add_argument(
        "--style",
        type=_resolve_path,
        default=timing.REPOSITORY_ROOT / "jaxcnn/images/paintings/great-wave.jpg",
        help="The style image. The default is The Great Wave.",
    )
    parser.add_argument(
        "--baseline",
        type=_resolve_path,
        help="A checkout of another jaxcnn release, which `default` and `print` also time.",
    )
    parser.add_argument(
        "--cifar",
        type=_resolve_path,
        help="A directory with the extracted binary release of CIFAR-10, or else it is downloaded.",
    )
    parser.add_argument(
        "--classes",
        type=_resolve_path,
        help="A dataset directory that contains train/CLASS/ and val/CLASS/.",
    )
    parser.add_argument(
        "--sizes",
        nargs="+",
        type=int,
        default=[512, 1024],
        help="The image sizes, in pixels, of the `default` benchmark. `video` uses the first.",
    )
    parser.add_argument(
        "--timeout-factor",
        type=float,
        default=5,
        help="PyTorch's L-BFGS timeout in the `default` benchmark, as a multiple of jaxcnn's time.",
    )
    parser.add_argument(
        "--recipes",
        nargs="*",
        default=["quick", "fast", "best"],
        help="The recipes that the `train` benchmark runs after the `tutorial` recipe.",
    )
    parser.add_argument(
        "--trunks",
        nargs="+",
        default=["resnet50", "resnet18", "dinov2-small"],
        help="The pretrained networks of the `transfer` benchmark.",
    )
    parser.add_argument(
        "--seed", type=int, default=1, help="The first random seed of the `train` benchmark."
    )
    return parser


def main() -> None:
    parser = _create_parser()
    args = parser.parse_args()
    if "transfer" in args.only and args.classes is None:
        parser.error("benchmark 'transfer' requires --classes")
    if args.cifar is None and _CIFAR_BENCHMARKS.intersection(args.only):
        args.cifar = Path(timing.run_python("-c", _DOWNLOAD_CIFAR).stdout.splitlines()[-1])
    if args.cifar is not None and not args.cifar.is_dir():
        parser.error(f"{args.cifar} is not a directory; extract CIFAR-10 and pass --cifar")
    print(timing.run_python("-c", _DESCRIBE_MACHINE).stdout)
    print(timing.TABLE_HEADER)
    for name in args.only:
        with tempfile.TemporaryDirectory() as working_directory:
            BENCHMARKS[name](args, Path(working_directory))


if __name__ == "__main__":
    main()
