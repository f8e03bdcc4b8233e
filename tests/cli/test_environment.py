"""Tests of the commands with memory limits, a damaged cache, unusual paths and a full disk."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from jaxcnn.cli.compilation_cache import prune_entries
from jaxcnn.ops import memory
from tests.support import ROOT, SHALLOW_FLAGS

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's limits and devices")
MODEL_DIRECTORY = ROOT / "tests/stored/v1/classifier"
MEMORY_LIMIT_SETUP = "import resource; resource.setrlimit(resource.RLIMIT_AS, (6 * 10**9,) * 2)"


def run_cli_subprocess(*arguments, setup="", stdout=subprocess.PIPE, **environment):
    program = f"{setup}\nfrom jaxcnn.cli import main; main()"
    return subprocess.run(
        [sys.executable, "-c", program, *map(str, arguments)],
        stdout=stdout,
        stderr=subprocess.PIPE,
        text=True,
        env=os.environ | {"PYTHONPATH": str(ROOT), "JAX_PLATFORMS": "cpu"} | environment,
        timeout=200,
    )


@pytest.mark.parametrize(
    "arguments",
    [
        "train --data missing --widths 100000 100000",
        "train --data missing --size 1024",
        "train --data digits --network resnet18 --size 1024 --batch-size 1000",
        "train-cyclegan --data missing --batch-size 1000000000",
        "train-cyclegan --data missing --size 2048 --crop-size 2048 --pool 1000",
        f"train-style --data missing --style missing --batch-size {10**400}",
        "stylize --demo --weights missing --size 15000",
    ],
    ids=lambda arguments: arguments[:70],
)
def test_oversized_work_is_refused_before_any_input_is_decoded(run_cli, monkeypatch, arguments):
    monkeypatch.setattr(memory, "get_memory_limit", lambda: 6 * 10**9)
    exit_code, _, stderr = run_cli(*arguments.split())
    assert exit_code == 1
    assert stderr.count("\n") == 1
    assert "but the limit here is 6.0 GB; lower" in stderr
    assert not Path("runs").exists()


def test_address_space_limit_counts_as_the_memory_limit():
    process = run_cli_subprocess("train", "--data=digits", "--size=1024", setup=MEMORY_LIMIT_SETUP)
    assert "the limit here is 6.0 GB" in process.stderr


def test_failed_allocation_reports_error_without_deadlock(pets):
    skip_estimate = "from jaxcnn import ops; ops.check_memory = lambda *_: None"
    setup = f"{MEMORY_LIMIT_SETUP}; {skip_estimate}"
    process = run_cli_subprocess("train", "--data", pets, "--size=1024", setup=setup)
    assert process.returncode == 1
    assert process.stderr.splitlines()[-1].startswith("error: out of memory")


@pytest.mark.parametrize("name", ["widths", "size", "pyramid", "shift"])
def test_huge_integer_is_refused(run_cli, name):
    exit_code, _, stderr = run_cli("train", f"--{name}", 10**30)
    assert exit_code == 1
    assert stderr.startswith(f"error: {name} is")


@pytest.mark.parametrize("flag", ["--data", "--output"])
def test_training_refuses_a_non_utf8_path_before_it_starts(run_cli, pets, flag):
    name = os.fsdecode(b"caf\xe9")
    shutil.copytree(pets, name)
    exit_code, _, stderr = run_cli("train", "--data", pets, flag, name)
    assert exit_code == 1
    assert r"caf\xe9 is not valid UTF-8; rename it" in stderr
    assert not Path("runs").exists()


def test_prediction_reads_non_utf8_paths(run_cli, pets):
    name = os.fsdecode(b"caf\xe9")
    shutil.copytree(MODEL_DIRECTORY, name)
    shutil.copy(pets / "cat/0.png", name)
    exit_code, stdout, _ = run_cli("predict", "--model", name, name)
    assert exit_code == 0
    assert "0.png  train" in stdout


def test_full_standard_output_is_reported_in_one_line(pets):
    with Path("/dev/full").open("w") as full_device:
        process = run_cli_subprocess(
            "predict", "--model", MODEL_DIRECTORY, pets, stdout=full_device
        )
    expected = "error: cannot write the standard output: No space left on device\n"
    assert process.returncode == 1
    assert process.stderr == expected


def test_damaged_cache_entries_are_replaced_and_other_programs_entries_kept(pets):
    cache_directory = Path("cache [1]").resolve()
    cache_directory.mkdir()
    (cache_directory / "other-cache").write_bytes(bytes(10**6))

    def run_predict(**environment):
        arguments = ("predict", "--model", MODEL_DIRECTORY, pets / "cat/0.png")
        process = run_cli_subprocess(
            *arguments, JAX_COMPILATION_CACHE_DIR=str(cache_directory), **environment
        )
        assert process.returncode == 0
        assert process.stderr == ""

    run_predict()
    entries = list(cache_directory.glob("jaxcnn/*-cache"))
    assert entries
    for path in entries:
        os.truncate(path, 10)
    stale_entry = cache_directory / "jaxcnn/stale-cache"
    stale_entry.touch()
    os.truncate(stale_entry, 2**30)
    os.utime(stale_entry, (0, 0))
    run_predict()
    assert all(path.stat().st_size > 10 for path in entries)
    assert not stale_entry.exists()
    assert (cache_directory / "other-cache").exists()


@pytest.mark.parametrize(
    ("flags", "program"),
    [
        ("--size 32", "evaluate_gradient"),
        ("--size 100 --memory 0.01", "evaluate_gradient"),
        ("--size 32 --backend accelerator", "_run_loop"),
        ("--size 32 --config photo", "run_map_step"),
    ],
)
def test_trace_cache_causes_no_second_compilation(image_files, weights_file, flags, program):
    process = run_cli_subprocess(
        *("stylize", "--content", "photo.png", "--style", "style.png", "--weights", weights_file),
        *SHALLOW_FLAGS,
        *("--steps", 3, *flags.split()),
        JAX_LOG_COMPILES="1",
    )
    assert process.returncode == 0
    assert process.stderr.count(f"Finished XLA compilation of jit({program})") == 1


def test_pruning_keeps_the_most_recently_used_entries():
    timestamps = {"old": (1, 1), "read": (4, 0), "written": (0, 3), "older": (0, 0)}
    for name, times in timestamps.items():
        Path(f"{name}-cache").write_bytes(bytes(10))
        os.utime(f"{name}-cache", times)
    prune_entries(Path(), max_bytes=25)
    assert sorted(path.name for path in Path().iterdir()) == ["read-cache", "written-cache"]
