"""Classification as a task of the training loop."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Array, PRNGKeyArray, PyTree

from jaxcnn import ops
from jaxcnn.classify import early_stopping, hard_examples, steps
from jaxcnn.classify.classifier import Classifier, compute_outputs
from jaxcnn.classify.config import TrainConfig
from jaxcnn.classify.custom import CustomNetwork
from jaxcnn.classify.examples import ExampleBatch, Examples
from jaxcnn.classify.initial_weights import nest_variables, overlay_variables, select_submodule
from jaxcnn.classify.networks import build_network
from jaxcnn.classify.optimizers import create_optimizer
from jaxcnn.data.augmentation import augment
from jaxcnn.data.dataset import Dataset, Split, count_batches, sample_indices
from jaxcnn.errors import logger
from jaxcnn.models.resnet import ResNet
from jaxcnn.models.vgg import Variables
from jaxcnn.ops.compilation import TopLevelProgram
from jaxcnn.training.task import MetricSums, Task

# With the data on the device, a dispatch takes at most a few seconds, which Ctrl-C waits for.
_MAX_VALUES_PER_DISPATCH = 2**26
_MAX_STEPS_PER_DISPATCH = 256
_VALUES_PER_TEST_BATCH = 2**22


def _create_module_task(
    train_model: Any,
    eval_model: Any,
    train_examples: Examples,
    test_examples: Examples,
    config: TrainConfig,
    backend: ops.Backend,
    data: Dataset,
    initial_variables: Variables,
) -> Task:
    """Return the task of training a whole network or its head. `eval_model` computes in float32."""
    example_count = len(train_examples.labels)
    batch_size = min(config.batch_size, example_count)
    steps_per_epoch = count_batches(example_count, batch_size)
    optimizer = create_optimizer(config, config.epochs * steps_per_epoch, batch_size)
    is_resident = backend.device_resident_data and isinstance(train_examples.inputs, np.ndarray)
    steps_per_dispatch = None
    test_batch_size = batch_size
    if is_resident and backend.steps_per_dispatch > 1:
        value_count = train_examples.inputs[np.zeros(1, int)].size
        step_limit = _MAX_VALUES_PER_DISPATCH // (batch_size * value_count)
        steps_per_dispatch = min(max(step_limit, 1), _MAX_STEPS_PER_DISPATCH)
        if not config.tta:  # The examples that get more views are selected within each batch.
            test_batch_size = max(batch_size, _VALUES_PER_TEST_BATCH // value_count)
    log_priors = None
    if train_examples.is_balanced:
        log_counts = np.log(np.bincount(train_examples.labels), dtype=np.float32)
        log_priors = log_counts - log_counts.max()

    def create_state(key: PRNGKeyArray) -> steps.TrainState | hard_examples.SelectionState:
        indices = sample_indices(train_examples.labels, 0, batch_size, config.seed).indices
        inputs = train_examples.inputs[np.asarray(indices)]
        state = TopLevelProgram(
            partial(steps.init_state, eval_model, optimizer), workload="trivial"
        )(inputs, key)
        if initial_variables:
            stats = overlay_variables(state.variables, initial_variables)
            params = stats.pop("params")
            state = steps.TrainState(params, stats, state.opt_state)
        if config.skip_learnt:
            return hard_examples.SelectionState(state, jnp.zeros(example_count))
        return state

    def augment_and_update(
        resident_inputs: Any, state: steps.TrainState, batch: ExampleBatch, key: PRNGKeyArray
    ) -> tuple[steps.TrainState, Array]:
        targets = batch.targets
        inputs = (
            resident_inputs[targets.indices] if batch.inputs is None else jnp.asarray(batch.inputs)
        )
        augment_key, dropout_key = jax.random.split(key)
        if config.augmentation:
            inputs = augment(augment_key, inputs, targets.parities, **config.augmentation)
        return steps.update_state(
            train_model,
            optimizer,
            state,
            inputs,
            targets,
            dropout_key,
            config.label_smoothing,
            log_priors,
        )

    def run_step(
        resident_inputs: Array | None, state: PyTree, batch: ExampleBatch, key: PRNGKeyArray
    ) -> tuple[PyTree, MetricSums]:
        update = partial(augment_and_update, resident_inputs)
        if config.skip_learnt:
            return hard_examples.train_on_harder_examples(update, state, batch, key)
        state, logits = update(state, batch, key)
        return state, steps.sum_metrics(logits, batch.targets)

    def evaluate_batch(step_function: Callable, state: PyTree, batch: PyTree) -> MetricSums:
        train_state = state.train_state if config.skip_learnt else state
        return step_function(eval_model, train_state, *batch)

    evaluate_with_tta = partial(steps.evaluate_step_with_tta, fraction=config.tta_fraction)
    get_batch = partial(
        train_examples.sample_batch,
        batch_size=batch_size,
        seed=config.seed,
        with_inputs=not is_resident,
    )
    task = Task(
        init=create_state,
        step=Partial(run_step, train_examples.inputs if is_resident else None),
        evaluate=partial(evaluate_batch, steps.evaluate_step),
        evaluate_final=partial(evaluate_batch, evaluate_with_tta) if config.tta else None,
        get_train_batch=get_batch,
        iterate_test_batches=partial(test_examples.iterate_batches, test_batch_size),
        steps_per_dispatch=steps_per_dispatch,
        steps_per_log=steps_per_epoch,
        unit="epoch",
        data_fingerprint=data.origin.fingerprint,
        test_fingerprint=data.test_fingerprint,
    )
    if not config.skip_learnt:
        return task
    return replace(
        task,
        get_train_batch=partial(hard_examples.create_candidate_pairs, get_batch),
        to_checkpoint=hard_examples.convert_to_checkpoint,
        from_checkpoint=hard_examples.convert_from_checkpoint,
    )


def create_task(
    config: TrainConfig,
    backend: ops.Backend,
    data: Dataset,
    initial_variables: Variables,
    custom_network: CustomNetwork | None = None,
) -> tuple[Task, Callable[[PyTree], Classifier]]:
    """Return the task, and a function that converts its state to a `Classifier`.

    Any variable that `initial_variables` lacks is initialized at random.
    """
    settings = config.architecture.model_dump()
    create_model = partial(
        build_network, classes=len(data.classes), freeze=config.freeze, **settings
    )
    train_model: Any = custom_network or create_model(backend=backend)
    if config.head_epochs and isinstance(train_model.trunk, ResNet):
        # The statistics of a batch would shift the features on which the head was just trained.
        train_model = train_model.clone(trunk=train_model.trunk.clone(has_frozen_batch_stats=True))
    eval_model: Any = custom_network or create_model(backend=backend.with_float32())
    # A frozen trunk would get the same inputs in every epoch, so the head trains on its outputs.
    is_head_only = config.freeze == "all" and not config.augmentation and not config.tta
    is_balanced = config.is_balanced(data.is_user_data)
    trunk_variables = select_submodule(initial_variables, "trunk") if is_head_only else {}

    def create_examples(split: Split) -> Examples:
        if not is_head_only:
            return Examples(split.images, split.labels, is_balanced)
        image_size = int(config.architecture.size)
        features = compute_outputs(eval_model.trunk, trunk_variables, split, image_size)
        return Examples(features, split.labels, is_balanced)

    def create_classifier(state: PyTree) -> Classifier:
        variables = state.variables
        if is_head_only:
            variables = nest_variables(trunk=jax.device_get(trunk_variables), head=variables)
        return Classifier(
            config.architecture,
            variables,
            data.classes,
            data.origin,
            config.resize_mode,
            custom_network,
        )

    is_validation = np.zeros(len(data.train.labels), bool)
    if config.early_stopping:
        is_validation = early_stopping.select_validation_mask(data, config.seed)
    if is_head_only:
        logger.info("computing the frozen trunk's features, once")
    examples = create_examples(data.train)
    task = _create_module_task(
        train_model.head if is_head_only else train_model,
        eval_model.head if is_head_only else eval_model,
        examples.select(~is_validation) if config.early_stopping else examples,
        create_examples(data.test),
        config,
        backend,
        data,
        select_submodule(initial_variables, "head") if is_head_only else initial_variables,
    )
    if config.early_stopping:
        task = early_stopping.add_early_stopping(
            task, examples.select(is_validation), config.batch_size, config.early_stopping
        )
    return task, create_classifier
