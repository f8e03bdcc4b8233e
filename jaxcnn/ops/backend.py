"""`Backend`: every choice that depends on the hardware, as one immutable value."""

import functools
import math
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, Self

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from jaxcnn.ops.compilation import jit_top_level
from jaxcnn.ops.memory import get_free_memory
from jaxcnn.validation import check_choice


@dataclass(frozen=True)
class Backend:
    """The algorithms, dtypes and scheduling with which jaxcnn computes. Any device runs any one.

    The defaults are the reference variant: XLA's own convolution in float32 on whole images.

    Attributes:
        convolution: "direct" is XLA's convolution. "winograd" selects the algorithms in `ops.cpu`,
            which run faster on a CPU and compile more slowly.
        dtype: The dtype of the convolutions' operands. Weights, statistics and losses are float32.
        gradient_dtype: The operand dtype of Winograd's backward pass when `dtype` is float32.
        matmul_precision: JAX's precision for float32 operands, or None for the device's default,
            which is TF32 on a GPU and bfloat16 on a TPU.
        steps_per_dispatch: The number of steps that one call of a compiled program runs.
        device_resident_data: Whether a classifier's training images stay on the device.
        memory_budget: The gigabytes of activations beyond which an image is processed in tiles.
        generator_tile_size: The tile size of generator inference, "auto" for the largest one that
            the image and `memory_budget` allow, or None for a program for each image size.
        shape_buckets: Whether pixel optimization pads images to a few shapes, to compile less.
    """

    convolution: Literal["direct", "winograd"] = "direct"
    dtype: DTypeLike = jnp.float32
    gradient_dtype: DTypeLike = jnp.float32
    matmul_precision: str | None = "highest"
    steps_per_dispatch: int = 1
    device_resident_data: bool = False
    memory_budget: float = math.inf
    generator_tile_size: int | Literal["auto"] | None = None
    shape_buckets: bool = False

    @property
    def activation_dtype(self) -> DTypeLike:
        """The dtype of the activations between layers. A CPU's algorithms keep them in float32."""
        return self.dtype if self.convolution == "direct" else jnp.float32

    def with_float32(self) -> Self:
        """Disable bfloat16 in both passes.

        Returns:
            A copy of this backend with float32 operands.
        """
        return replace(self, dtype=jnp.float32, gradient_dtype=jnp.float32)

    def with_float32_forward_pass(self) -> Self:
        """Disable bfloat16 in the forward pass.

        Returns:
            A copy of this backend with float32 outputs and losses. Only gradients may be rounded.
        """
        return replace(self, dtype=jnp.float32)

    def set_matmul_precision(self) -> AbstractContextManager[Any]:
        """Apply `matmul_precision` within a `with` statement.

        Returns:
            A context manager, which does nothing if `matmul_precision` is None.
        """
        return set_matmul_precision(self.matmul_precision)

    def jit_low_memory(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Like `jax.jit`, but the CPU variant schedules for minimal memory, not for concurrency.

        Args:
            function: The function to compile.

        Returns:
            The jitted function.
        """
        return (
            _jit_with_memory_scheduler(function)
            if self.convolution == "winograd"
            else jit_top_level(function)
        )


REFERENCE_BACKEND = Backend()
# With smaller generator tiles, loading the kernels dominates the time of the inner layers.
CPU_BACKEND = Backend("winograd", memory_budget=1.0, generator_tile_size=256, shape_buckets=True)
# An accelerator is idle during each synchronization and each transfer from the host.
ACCELERATOR_BACKEND = Backend(
    steps_per_dispatch=16, device_resident_data=True, generator_tile_size="auto", shape_buckets=True
)
# The rest of an accelerator's memory is for the weights, the optimizer and cuDNN's workspace.
_ACCELERATOR_ACTIVATION_FRACTION = 1 / 3
_BFLOAT16_COMPUTE_CAPABILITY = 8


def select_backend(name: str = "auto", precision: str = "auto") -> Backend:
    """Return the backend for the settings `backend` and `precision`.

    Args:
        name: "cpu", "accelerator", "reference", or "auto" for the variant of JAX's default device.
        precision: "float32", "bfloat16", or "auto" for bfloat16 where the device multiplies it
            natively. The reference variant is always float32.

    Returns:
        The backend, which `build_network`, `Generator` and `PatchGAN` accept.

    Raises:
        JaxcnnError: If `name` or `precision` is none of these.

    Example:
        >>> jaxcnn.select_backend("cpu", "float32").convolution
        'winograd'
    """
    check_choice("backend", name, ("auto", "cpu", "accelerator", "reference"))
    check_choice("precision", precision, ("auto", "float32", "bfloat16"))
    if name == "reference":
        return REFERENCE_BACKEND
    has_accelerator = jax.default_backend() != "cpu"
    backend = CPU_BACKEND
    if name == "accelerator" or (name == "auto" and has_accelerator):
        # The budget is a static argument of some programs, so small changes must not alter it.
        memory_budget = max(
            1, math.floor(_ACCELERATOR_ACTIVATION_FRACTION * get_free_memory() / 1e9)
        )
        backend = replace(ACCELERATOR_BACKEND, memory_budget=memory_budget)
    if precision == "float32":
        return backend
    if precision == "bfloat16" or supports_bfloat16():
        backend = replace(backend, dtype=jnp.bfloat16, gradient_dtype=jnp.bfloat16)
    return replace(backend, matmul_precision=None)


def set_matmul_precision(precision: str | None) -> AbstractContextManager[Any]:
    """Return a context manager that applies `precision`. None keeps the caller's setting."""
    return nullcontext() if precision is None else jax.default_matmul_precision(precision)


def select_float32_backend() -> Backend:
    """Return the default of the public Flax modules: the device's variant with float32 operands."""
    return select_backend().with_float32()


@functools.cache
def supports_bfloat16() -> bool:
    """Return whether the device multiplies bfloat16 natively. Otherwise, it is only slower."""
    if jax.default_backend() != "cpu":
        # NVIDIA's capability is a version, such as 7.5 for a T4. AMD's is a name, and TPUs lack it.
        capability = getattr(jax.local_devices()[0], "compute_capability", "")
        major_version = str(capability).partition(".")[0]
        return not major_version.isdigit() or int(major_version) >= _BFLOAT16_COMPUTE_CAPABILITY
    cpuinfo_path = Path("/proc/cpuinfo")
    return cpuinfo_path.exists() and "avx512_bf16" in cpuinfo_path.read_text()


@functools.cache
def _jit_with_memory_scheduler(function: Callable[..., Any]) -> Callable[..., Any]:
    options = {"xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED"}
    return jax.jit(function, compiler_options=options)
