"""One step of pixel optimization, with rejection of steps that diverge."""

import functools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, PyTree

from jaxcnn import ops
from jaxcnn.images.pixels import Size
from jaxcnn.models.vgg_layers import get_stride
from jaxcnn.ops.compilation import TopLevelProgram, jit_top_level
from jaxcnn.perceptual import loss
from jaxcnn.perceptual.loss import Evaluation, LossTerms, Objective
from jaxcnn.perceptual.statistics import Image, LayerArrays
from jaxcnn.perceptual.structure import StructureTargets
from jaxcnn.style.learned.network import UpdateNetwork, init_hidden_state
from jaxcnn.style.optimization.lbfgs import LbfgsState, create_lbfgs, limit_local_update

# Adam's loss is not monotonic, so only this multiple of the initial loss counts as divergence.
_ADAM_DIVERGENCE_FACTOR = 100
_LBFGS_HISTORY_BYTES = 250_000_000


class LearnedState(NamedTuple):
    """The state of the learned optimizer. Checkpoint files depend on the order of the fields."""

    hidden: LayerArrays
    update: Image  # If the candidate is rejected, a fraction of this update is tried.


class OptimizationState(NamedTuple):
    """The state of pixel optimization. Checkpoint files depend on the order of the fields."""

    image: Image  # The last accepted image, to which `terms` and `gradient` belong.
    terms: LossTerms
    gradient: Image
    candidate_image: Image  # The next step evaluates it.
    loss_threshold: Array  # A candidate with a higher loss is rejected.
    step_scale: Array
    opt_state: Any

    @property
    def optimizer(self) -> str:
        return {LearnedState: "learned", LbfgsState: "lbfgs"}.get(type(self.opt_state), "adam")

    def map_images(self, convert: Callable[[Any, int], Any]) -> "OptimizationState":
        """Apply `convert(array, stride)` to each array that has the axes of the image."""

        def convert_leaf(path: tuple[Any, ...], array: Array) -> Any:
            is_hidden = isinstance(path[-1], jax.tree_util.DictKey)
            stride = get_stride(path[-1].key) if is_hidden else 1
            return convert(array, stride) if array.ndim >= 3 else array

        return jax.tree.map_with_path(convert_leaf, self)


def _create_optimizer(
    name: str, learning_rate: Array, image: Image, valid_size: ops.ValidSize | None = None
) -> optax.GradientTransformation:
    if name == "adam":
        return optax.adam(learning_rate)
    bytes_per_pair = 8 * image.size
    history_size = min(10, max(2, _LBFGS_HISTORY_BYTES // bytes_per_pair))
    return create_lbfgs(learning_rate, history_size, valid_size)


@jax.jit(static_argnames="optimizer")
def init_optimization(image: Image, *, optimizer: str) -> OptimizationState:
    infinity = jnp.float32(jnp.inf)
    one = jnp.float32(1)
    if optimizer == "learned":
        opt_state: Any = LearnedState(init_hidden_state(image), jnp.zeros_like(image))
    else:
        opt_state = _create_optimizer(optimizer, one, image).init(image)
    return OptimizationState(
        image=image,
        terms=LossTerms(infinity, infinity, infinity),
        gradient=jnp.zeros_like(image),
        candidate_image=image,
        loss_threshold=infinity,
        step_scale=one,
        opt_state=opt_state,
    )


@jax.jit
def switch_to_lbfgs(state: OptimizationState) -> OptimizationState:
    """Continue with L-BFGS. The pending candidate gives it its first pair of deltas."""
    opt_state: Any = init_optimization(state.image, optimizer="lbfgs").opt_state
    return state._replace(opt_state=opt_state._replace(gradient=state.gradient))


def _get_untiled_program(with_features: bool) -> TopLevelProgram:
    evaluate = loss.evaluate_gradient_and_features if with_features else loss.evaluate_gradient
    return jit_top_level(evaluate, caches_traces=True)


def _select_tree(is_accepted: Array, new: PyTree, old: PyTree) -> PyTree:
    return jax.tree.map(lambda *values: jnp.where(is_accepted, *values), new, old)


def _is_acceptable(terms: LossTerms, loss_threshold: Array) -> Array:
    return (terms.total <= loss_threshold) & jnp.isfinite(terms.total)


@functools.partial(TopLevelProgram, workload="trivial")
def _select_final_image(
    old: tuple[Image, LossTerms], new: tuple[Image, LossTerms], loss_threshold: Array
) -> tuple[Image, LossTerms]:
    return _select_tree(_is_acceptable(new[1], loss_threshold), new, old)


class LearnedInputs(NamedTuple):
    params: PyTree
    structure: StructureTargets | None


def update_state(
    accepted_image: Image,
    state: OptimizationState,
    evaluation: Evaluation,
    learning_rate: Array,
    valid_size: ops.ValidSize | None,
    learned_inputs: LearnedInputs | None,
    network: UpdateNetwork,
    limits_update: bool,
) -> OptimizationState:
    is_accepted = _is_acceptable(evaluation.terms, state.loss_threshold)
    is_accepted &= jnp.isfinite(evaluation.gradient).all()
    image, terms, gradient = _select_tree(
        is_accepted,
        (state.candidate_image, evaluation.terms, evaluation.gradient),
        (accepted_image, state.terms, state.gradient),
    )
    if state.optimizer == "adam":
        is_first_step = jnp.isinf(state.loss_threshold)
        loss_threshold = jnp.where(
            is_first_step, _ADAM_DIVERGENCE_FACTOR * terms.total, state.loss_threshold
        )
        step_scale = jnp.where(is_accepted, state.step_scale, state.step_scale / 4)
    else:
        loss_threshold = terms.total
        step_scale = jnp.where(is_accepted, 1, state.step_scale / 3)
    if learned_inputs is None:
        transformation = _create_optimizer(state.optimizer, learning_rate, image, valid_size)
        update, opt_state = transformation.update(gradient, state.opt_state, image)
        if limits_update:
            update = limit_local_update(jnp.asarray(update), valid_size)
    else:
        params, structure = learned_inputs
        update, hidden = network.apply(
            {"params": params}, image, evaluation, structure, valid_size, state.opt_state.hidden
        )
        opt_state = _select_tree(is_accepted, LearnedState(hidden, update), state.opt_state)  # type: ignore[arg-type]
        # After two rejections in a row, the update is probably not a descent direction.
        gradient_update = -learning_rate * gradient / (jnp.abs(gradient).max() + 1e-30)
        update = jnp.where(step_scale < 1 / 4, 9 * gradient_update, opt_state.update)
    candidate_image = jnp.clip(image + step_scale * jnp.asarray(update), 0, 1)
    return OptimizationState(
        image, terms, gradient, candidate_image, loss_threshold, step_scale, opt_state
    )


_update_donated_state = TopLevelProgram(
    update_state,
    caches_traces=True,
    static_argnames=("network", "limits_update"),
    donate_argnames="state",
)


class Stepper(NamedTuple):
    """The constants of the steps of one stage."""

    objective: Objective
    backend: ops.Backend
    learning_rate: float
    learned_params: PyTree | None  # It is set if the stage starts with the learned optimizer.
    limits_update: bool = False  # Whether L-BFGS applies `limit_local_update`.
    expects_many_calls: bool = False  # Whether the last step has its own, faster program.

    @property
    def learned_inputs(self) -> LearnedInputs | None:
        params = self.learned_params
        return None if params is None else LearnedInputs(params, self.objective.structure)

    @property
    def network(self) -> UpdateNetwork:
        # The network's Winograd kernels would take longer to compile than they save.
        return UpdateNetwork(ops.Backend(dtype=self.backend.activation_dtype))

    def compile_step(self, size: Size, optimizer: str) -> None:
        """Compile the gradient and the update of an untiled image of `size`, side by side."""
        image = jax.ShapeDtypeStruct((*size, 3), jnp.float32)
        program = _get_untiled_program(self.learned_params is not None)
        gradient = program.jitted.lower(image, self.objective)
        with ThreadPoolExecutor(1) as pool:
            compilation = pool.submit(gradient.compile)
            state = init_optimization.eval_shape(image, optimizer=optimizer)
            arguments = self._list_update_arguments(state, gradient.out_info)
            _update_donated_state.jitted.lower(*arguments).compile()
            compilation.result()

    def _list_update_arguments(
        self, state: OptimizationState, evaluation: Evaluation
    ) -> tuple[Any, ...]:
        return (
            state.image,
            state._replace(image=None),  # type: ignore[arg-type]
            evaluation,
            self.learning_rate,
            self.objective.extractor.valid_size,
            self.learned_inputs if state.optimizer == "learned" else None,
            self.network,
            self.limits_update,
        )

    def _evaluate_candidate(self, image: Image, is_last: bool) -> Evaluation:
        is_tiled = self.objective.extractor.tiling is not None
        jit: Any = (
            self.backend.jit_low_memory
            if is_tiled
            else functools.partial(jit_top_level, caches_traces=True)
        )
        # For one untiled image, a program without the backward pass saves less than it compiles.
        if is_last and (is_tiled or self.expects_many_calls):
            return Evaluation(
                jit(loss.perceptual_loss)(image, self.objective), jnp.zeros(()), {}, {}
            )
        if is_tiled:
            # Later candidates may be committed to the device, which would cause a second program.
            image = jax.device_put(image, image.sharding)
            return jit(loss.evaluate_gradient)(image, self.objective)
        # L-BFGS after learned steps ignores the features, and thereby needs no second program.
        return _get_untiled_program(self.learned_params is not None)(image, self.objective)

    def run_step(self, state: OptimizationState, *, is_last: bool = False) -> OptimizationState:
        """Run one optimization step.

        Accepts `state.candidate_image` if its loss is at most `state.loss_threshold`, and computes
        the next candidate unless `is_last`. Donates the buffers of `state` except `image`, which
        progress events therefore keep without a copy.
        """
        evaluation = self._evaluate_candidate(state.candidate_image, is_last)
        # Waiting here means that Ctrl-C nearly always arrives before `state` is donated.
        jax.block_until_ready(evaluation)
        if is_last:
            image, terms = _select_final_image(
                (state.image, state.terms),
                (state.candidate_image, evaluation.terms),
                state.loss_threshold,
            )
            return state._replace(image=image, terms=terms)
        return _update_donated_state(*self._list_update_arguments(state, evaluation))
