"""`jax.jit` with the options that shorten compilation, which dominates a short job."""

import functools
import os
from collections.abc import Callable
from typing import Any, Literal

import jax
import jax.numpy as jnp

from jaxcnn.ops.trace_cache import jit_with_trace_cache

# The older code generator compiles in 60% of the time. JAX 0.11 has removed it.
CPU_COMPILER_OPTIONS = (
    {"xla_cpu_use_fusion_emitters": False} if jax.__version_info__ < (0, 11) else {}
)
# How long a program runs on a CPU, outside the library's matrix products and convolutions: for
# milliseconds, for one pass over an image, for some seconds in total, or for minutes.
Workload = Literal["trivial", "single", "short", "long"]
# LLVM's levels 0 and 1 compile in about 35% and 65% of the default level's time.
_CPU_OPTIMIZATION_LEVELS: dict[Workload, dict[str, Any]] = {
    "trivial": {"xla_backend_optimization_level": 0},
    "single": {"xla_backend_optimization_level": 1},
    "short": {},
}
# Level 1 times each convolution algorithm, whereas the default, 4, also initializes its buffers and
# checks its result. Without Triton, a matrix product has no candidate kernels to compile.
GPU_COMPILER_OPTIONS = {"xla_gpu_autotune_level": 1, "xla_gpu_enable_triton_gemm": False}


def select_compiler_options(workload: Workload = "short") -> dict[str, Any]:
    """Return the options for the default device, except any that XLA_FLAGS sets."""
    options: dict[str, Any] = {}
    if jax.default_backend() == "gpu":
        options = GPU_COMPILER_OPTIONS
    elif jax.default_backend() == "cpu" and workload != "long":
        options = CPU_COMPILER_OPTIONS | _CPU_OPTIMIZATION_LEVELS[workload]
    flags = os.environ.get("XLA_FLAGS", "")
    return {name: value for name, value in options.items() if f"--{name}" not in flags}


class TopLevelProgram:
    """A jitted function with `select_compiler_options`, which JAX rejects within a transformation.

    The options are selected at the first call, so that an import initializes no device.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        *,
        workload: Workload = "short",
        caches_traces: bool = False,
        **jit_options: Any,
    ) -> None:
        jit: Any = jit_with_trace_cache if caches_traces else jax.jit
        self._jit = functools.partial(jit, function, **jit_options)
        self._workload = workload

    @functools.cached_property
    def jitted(self) -> Any:
        options = select_compiler_options(self._workload)
        return self._jit(compiler_options=options)

    def __call__(self, *arguments: Any) -> Any:
        return self.jitted(*arguments)


@functools.cache
def jit_top_level(function: Callable[..., Any], *, caches_traces: bool = False) -> TopLevelProgram:
    """Return the one `TopLevelProgram` of `function`, so that its callers share compilations."""
    return TopLevelProgram(function, caches_traces=caches_traces)


def jit_nestable(
    function: Callable[..., Any], *, workload: Workload = "short", **options: Any
) -> Callable[..., Any]:
    """Return a `TopLevelProgram` that falls back to the default options within a transformation.

    `function` must meet the conditions of `jit_with_trace_cache`.
    """
    top_level = TopLevelProgram(function, workload=workload, caches_traces=True, **options)
    nested = jax.jit(function, **options)

    def call_program(*arguments: Any) -> Any:
        # Under `jit`, even a new constant is a tracer.
        values = [jnp.zeros(()) + 0, *jax.tree.leaves(arguments)]
        is_nested = any(isinstance(value, jax.core.Tracer) for value in values)
        return (nested if is_nested else top_level)(*arguments)

    return call_program
