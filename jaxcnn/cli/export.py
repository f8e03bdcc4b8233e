"""The `jaxcnn export` command, which writes a model as an ONNX file."""

import argparse
from pathlib import Path

from jaxcnn.cli import arguments, process
from jaxcnn.errors import JaxcnnError
from jaxcnn.storage.files import find_unused_path
from jaxcnn.storage.output_policy import OutputPolicy


def register_command(commands: arguments.Commands) -> None:
    summary = "Write a classifier or a generator as an ONNX file."
    examples = ["--model runs/pets --output pets.onnx", "--model runs/starry --size 720 1280"]
    parser = arguments.add_command(commands, "export", summary, run_command, examples)
    arguments.add_model_argument(parser)
    parser.add_argument("--output", metavar="FILE", help="the file (default: a new model.onnx)")
    arguments.add_overwrite_argument(parser)
    parser.add_argument(
        "--size",
        nargs=2,
        type=int,
        metavar=("HEIGHT", "WIDTH"),
        help="the size of a generator's images (default: 512 512)",
    )


def run_command(args: argparse.Namespace) -> None:
    path = Path(args.output) if args.output else find_unused_path(Path("model.onnx"))
    if path.suffix.lower() != ".onnx":
        raise JaxcnnError(f"cannot write {path}: its name must end in .onnx")
    process.configure_process()
    from jaxcnn.workflows.export import export_onnx, is_exported_model

    OutputPolicy([args.model], args.overwrite).check(path, is_exported_model)
    difference = export_onnx(args.model, path, size=args.size and tuple(args.size))
    print(f"saved {path}; onnxruntime differs from JAX by at most {difference:.1g}")
