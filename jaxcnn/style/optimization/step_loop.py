"""Several steps of pixel optimization as one program, so that an accelerator rarely waits."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxcnn import ops
from jaxcnn.images.pixels import Size
from jaxcnn.ops.compilation import TopLevelProgram
from jaxcnn.perceptual import loss
from jaxcnn.perceptual.loss import Evaluation, Objective
from jaxcnn.style.learned.network import UpdateNetwork
from jaxcnn.style.optimization.step import (
    LearnedInputs,
    OptimizationState,
    Stepper,
    init_optimization,
    update_state,
)


@functools.partial(
    TopLevelProgram, caches_traces=True, static_argnames=("network", "limits_update", "capacity")
)
def _run_loop(
    state: OptimizationState,
    optimizer_index: Array,
    step_count: Array,
    objective: Objective,
    learning_rate: Array,
    learned_inputs: LearnedInputs | None,
    network: UpdateNetwork,
    limits_update: bool,
    capacity: int,
) -> tuple[OptimizationState, Float[Array, "capacity 3"]]:
    """Run the steps of one optimizer, and return the state and the loss terms after each step.

    `state.opt_state` is a list with the state of each of the stage's optimizers. Selecting one at
    run time lets them share the gradient's code, which takes the longest to compile.
    """
    evaluate = loss.evaluate_gradient_and_features if learned_inputs else loss.evaluate_gradient

    def apply_optimizer(
        index: int, state: OptimizationState, evaluation: Evaluation
    ) -> OptimizationState:
        opt_states = list(state.opt_state)
        state = state._replace(opt_state=opt_states[index])
        state = update_state(
            state.image,
            state,
            evaluation,
            learning_rate,
            objective.extractor.valid_size,
            learned_inputs if state.optimizer == "learned" else None,
            network,
            limits_update,
        )
        opt_states[index] = state.opt_state
        return state._replace(opt_state=opt_states)

    branches = [functools.partial(apply_optimizer, index) for index in range(len(state.opt_state))]

    def run_step(step: Array, carry: tuple[OptimizationState, Array]) -> Any:
        state, terms = carry
        evaluation = evaluate(state.candidate_image, objective)
        state = jax.lax.switch(optimizer_index, branches, state, evaluation)
        return state, terms.at[step].set(jnp.stack(state.terms))

    initial_terms = jnp.zeros((capacity, len(state.terms)))
    return jax.lax.fori_loop(0, step_count, run_step, (state, initial_terms))


class StepLoop:
    """Runs up to `steps_per_dispatch` steps of an untiled stage in one dispatch."""

    def __init__(self, stepper: Stepper, optimizer: str, size: Size) -> None:
        self._stepper = stepper
        self._optimizers = ["learned", "lbfgs"] if optimizer == "learned" else [optimizer]
        image = jnp.zeros((*size, 3))
        self._idle_states = [init_optimization(image, optimizer=name) for name in self._optimizers]

    def _list_arguments(self, state: OptimizationState, step_count: int) -> tuple[Any, ...]:
        stepper = self._stepper
        index = self._optimizers.index(state.optimizer)
        opt_states = [idle_state.opt_state for idle_state in self._idle_states]
        opt_states[index] = state.opt_state
        return (
            state._replace(opt_state=opt_states),
            index,
            step_count,
            stepper.objective,
            stepper.learning_rate,
            stepper.learned_inputs,
            stepper.network,
            stepper.limits_update,
            stepper.backend.steps_per_dispatch,
        )

    def compile(self) -> None:
        _run_loop.jitted.lower(*self._list_arguments(self._idle_states[0], 1)).compile()

    def run_steps(
        self, state: OptimizationState, step_count: int
    ) -> tuple[OptimizationState, list[list[float]]]:
        """Return the next state and each step's loss terms. `state` stays valid for a Ctrl-C."""
        new_state, terms = _run_loop(*self._list_arguments(state, step_count))
        opt_state = new_state.opt_state[self._optimizers.index(state.optimizer)]
        term_rows = ops.copy_to_host(terms)[:step_count].tolist()
        return new_state._replace(opt_state=opt_state), term_rows
