"""The traces on disk. A new `jit_with_trace_cache` stands for a new process."""

from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxcnn.ops import trace_cache
from jaxcnn.perceptual.statistics import Moments
from tests.support import record_compilations

MATRIX = np.arange(4, dtype=np.float32).reshape(2, 2)
traced_powers = []


def compute_moments(inputs, power):
    traced_powers.append(power)
    x = inputs["x"] ** power
    return Moments(x.mean(0), x.T @ x), None


def run_in_new_program(x=MATRIX, power=2):
    return trace_cache.jit_with_trace_cache(compute_moments, static_argnums=1)({"x": x}, power)


@pytest.fixture(autouse=True)
def cache_directory(monkeypatch):
    monkeypatch.setattr(trace_cache, "_directory", Path("cache").resolve())
    traced_powers.clear()


def test_later_program_returns_the_same_result_without_a_trace():
    results = [run_in_new_program(), run_in_new_program()]
    assert traced_powers == [2]
    for moments, last_output in results:
        assert moments.mean.tolist() == [2, 5]
        assert moments.gram.tolist() == [[16, 36], [36, 82]]
        assert last_output is None


def test_each_change_of_the_program_causes_a_trace(monkeypatch):
    run_in_new_program()
    assert run_in_new_program(power=3)[0].mean.tolist() == [4, 14]
    run_in_new_program(MATRIX[:1])
    run_in_new_program(MATRIX.astype(np.float16))
    with jax.default_matmul_precision("bfloat16"):
        run_in_new_program()
    monkeypatch.setattr(trace_cache, "_compute_code_digest", lambda: "another release")
    run_in_new_program()
    assert traced_powers == [2, 3, 2, 2, 2, 2]


def test_truncated_entry_is_replaced():
    run_in_new_program()
    (path,) = Path("cache").iterdir()
    path.write_bytes(path.read_bytes()[:-1])
    assert run_in_new_program()[0].mean.tolist() == [2, 5]
    run_in_new_program()
    assert traced_powers == [2, 2]


def test_unwritable_directory_only_disables_the_cache():
    Path("cache").touch()
    assert run_in_new_program()[0].mean.tolist() == [2, 5]


def test_output_as_input_compiles_no_second_program():
    program = trace_cache.jit_with_trace_cache(compute_moments, static_argnums=1)
    moments, _ = program({"x": jnp.asarray(MATRIX)}, 1)
    with record_compilations() as compilations:
        program({"x": moments.gram}, 1)
    assert not compilations
