"""The training loop, which every task uses."""

import math
import time
from collections.abc import Callable, Generator, Mapping
from contextlib import closing
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch import nn

from ...layers import RotationLayer
from ...layers.errors import InputError
from ...sweeps.identity import CodeVersion
from ...tasks import Errors, Score, Stage, SupportsExtraSplits, SupportsInitialization, Task
from ...tasks.core.devices import set_matmul_precision
from ...tasks.core.stages import RECIPE_KEYS
from .checkpoints import Checkpointer
from .cuda_graphs import CudaGraphStep, can_use_cuda_graphs
from .evaluation import evaluate_constant_baseline, evaluate_model, record_worst_scores
from .history import History, TrainingLog
from .monitor import Monitor
from .stage_cache import NO_TIMEOUT, lock_shared_stage

_DIVERGENCE_CHECK_INTERVAL = 50
TRAIN_SAMPLES_PER_EVAL_SAMPLE = 50
"""An intermediate evaluation uses at most one test sample per this many training samples."""
Pruner = Callable[[list[float]], bool]


@dataclass(frozen=True)
class TrainingOutcome:
    status: str
    model: nn.Module
    history: History
    errors: Errors
    metrics: dict[str, float]
    details: Mapping[str, Errors] = field(default_factory=dict)
    """The errors of `evaluate_extra_splits`, by split name."""
    baseline_metrics: Mapping[str, float] = field(default_factory=dict)


def train_task(
    task: Task,
    code_version: CodeVersion,
    checkpointer: Checkpointer | None = None,
    should_prune: Pruner = lambda scores: False,
    monitor: Monitor | None = None,
    lock_timeout_s: float = NO_TIMEOUT,
) -> TrainingOutcome:
    """Train and evaluate a model. `should_prune` gets the ranking scores after each evaluation."""
    with set_matmul_precision(task.config.precision):
        trainer = Trainer(task, code_version, checkpointer, should_prune, monitor or Monitor())
        outcome = trainer.fit(lock_timeout_s)
    baseline_metrics = evaluate_constant_baseline(task, trainer.model, trainer.stages[-1])
    return replace(outcome, baseline_metrics=baseline_metrics)


def initialize_model(task: Task) -> nn.Module:
    """Build the task's model from its seed, on its device, and compile it if configured."""
    torch.manual_seed(task.config.seed)
    model = task.build_model()
    if isinstance(task, SupportsInitialization):
        task.initialize_weights(model)
    model.to(task.device)
    if task.config.compile:
        # Heads have no parameters and are skipped: their calibration of τ cannot be compiled.
        for network in model.children():
            if list(network.parameters()):
                _compile_network(network, "reduce-overhead" if task.device.type == "cuda" else None)
    return model


def _compile_network(network: nn.Module, mode: str | None) -> None:
    # In torch 2.11, `Module.compile` has no effect on torch's own classes, such as Sequential.
    forward = network.forward
    network.forward = torch.compile(lambda *args, **kwargs: forward(*args, **kwargs), mode=mode)


def compute_training_loss(task: Task, model: nn.Module, batch: Any, score: Score) -> torch.Tensor:
    """Return the loss of `batch`. With bfloat16, autocast covers the network but not `score`."""
    if task.config.precision != "bfloat16":
        return task.loss(model, batch, score)
    with torch.autocast(task.device.type, torch.bfloat16):
        return task.loss(model, batch, torch.autocast(task.device.type, enabled=False)(score))


def step_optimizer(stage: Stage, loss: torch.Tensor) -> None:
    parameters = [p for group in stage.optimizer.param_groups for p in group["params"]]
    for parameter in parameters:  # `zero_grad` would add 2% to a small network's step.
        parameter.grad = None
    loss.backward()
    if stage.clip:
        nn.utils.clip_grad_norm_(parameters, stage.clip)
    stage.optimizer.step()


def get_ranking_scores(task: Task, history: History) -> list[float]:
    """Return the ranking metric at each evaluation after step 0."""
    ranking_key = (task.split, task.ranked_by)
    return [value for step, *key, value in history.curves if step and tuple(key) == ranking_key]


def find_heads(model: nn.Module) -> list[RotationLayer]:
    return [module for module in model.modules() if isinstance(module, RotationLayer)]


@dataclass
class Trainer:
    """Runs a task's stages in order. Step numbers count across stages unless noted."""

    task: Task
    code_version: CodeVersion
    checkpointer: Checkpointer | None
    should_prune: Pruner
    monitor: Monitor

    def __post_init__(self) -> None:
        task = self.task
        self.model = initialize_model(task)
        self.heads = find_heads(self.model)
        self.stages = task.stages(self.model)
        self.boundaries = np.cumsum([0, *(stage.steps for stage in self.stages)]).tolist()
        self.total_steps = self.boundaries[-1]
        self.base_lrs = [[group["lr"] for group in s.optimizer.param_groups] for s in self.stages]
        self.candidate_steps: set[int] = set()
        self.evaluation_steps: set[int] = set()
        for stage, start in zip(self.stages, self.boundaries, strict=False):
            self.candidate_steps |= {start + step for step in stage.candidates}
            count = 0 if stage.shared else stage.evaluations
            for number in range(1, count + 1):
                self.evaluation_steps.add(start + math.ceil(stage.steps * number / count))
        self.evaluation_steps |= self.candidate_steps
        if not self.total_steps or self.total_steps not in self.evaluation_steps:
            raise InputError(f"the last stage of {task.name} must have steps and an evaluation")
        _validate_recipe_keys(task, self.stages)
        self.log, self.history = TrainingLog(), History()
        train_sample_count = self.total_steps * (task.config.batch_size or 1)
        self.sample_limit = max(2, int(train_sample_count / TRAIN_SAMPLES_PER_EVAL_SAMPLE))

    def fit(self, lock_timeout_s: float) -> TrainingOutcome:
        """Train from the start or a checkpoint, until the trial ends, diverges or is pruned."""
        task, model, checkpointer = self.task, self.model, self.checkpointer
        if checkpointer and (state := checkpointer.restore(model, self.stages, task.device)):
            self.history, self.log = History(**state["history"]), TrainingLog(**state["log"])
        else:
            evaluate_model(task, model, self.history, self.sample_limit)
        for index, stage in enumerate(self.stages):
            start, end = self.boundaries[index : index + 2]
            if self.history.steps >= end:
                continue
            if index and self.history.steps == start:
                # Reseed: the previous stage drew random numbers if trained, but not if loaded.
                seeds = np.random.SeedSequence([task.config.seed, index])
                torch.manual_seed(int(seeds.generate_state(1)[0]))
            self.monitor.disarm_watchdog()  # Blocking on a shared stage's lock is not a hang.
            with lock_shared_stage(stage.shared, str(self.code_version), lock_timeout_s) as cache:
                self.monitor.arm_watchdog()
                if cache.load():
                    self.history.skip_to(end)
                elif outcome := self._train_stage(index, stage):
                    return outcome
                else:
                    cache.save()
            self.log = TrainingLog()
        raise AssertionError("the last evaluation must return an outcome")

    def _train_stage(self, index: int, stage: Stage) -> TrainingOutcome | None:
        """Return the outcome if the trial ends in this stage. `step` counts within the stage."""
        task, model, history, log = self.task, self.model, self.history, self.log
        first_step = history.steps - self.boundaries[index]
        lr_factor, graph_step = None, None

        def run_step(batch: Any, score: Score = RotationLayer.loss) -> torch.Tensor:
            loss = compute_training_loss(task, model, batch, score)
            step_optimizer(stage, loss)
            return loss.detach()

        if can_use_cuda_graphs(task, stage, self.code_version):
            graph_step = CudaGraphStep(run_step, stage, task.device)
        with closing(self._load_batches(stage, first_step)) as batches:
            for step, batch in zip(range(first_step, stage.steps), batches, strict=False):
                start_time, progress = time.perf_counter(), step / stage.steps
                for head in self.heads:
                    head.set_progress(progress)
                previous_factor, lr_factor = lr_factor, stage.lr_factor(progress)
                if lr_factor != previous_factor or not graph_step:
                    _set_learning_rates(stage, [lr * lr_factor for lr in self.base_lrs[index]])
                score = log.select_score(step, stage.steps)
                if graph_step and score is RotationLayer.loss and not self._is_calibrating_tau():
                    loss = graph_step(batch)
                    history.replayed_steps = graph_step.replay_count
                else:
                    loss = run_step(batch, score)
                log.add("loss", loss)
                history.steps += 1

                # Reading the loss synchronizes the GPU, so most steps skip the divergence check.
                is_milestone = history.steps in self.evaluation_steps or step + 1 == stage.steps
                is_checked = is_milestone or history.steps % _DIVERGENCE_CHECK_INTERVAL == 0
                has_diverged = is_checked and not math.isfinite(log.compute_mean("loss"))
                history.train_s += time.perf_counter() - start_time
                self.monitor.report_step(history, self.total_steps, loss)
                if has_diverged or (is_milestone and not _has_finite_weights(model)):
                    worst = record_worst_scores(task, model, history, sorted(self.evaluation_steps))
                    return TrainingOutcome("diverged", model, history, *worst)
                if history.steps in self.evaluation_steps and (outcome := self._evaluate()):
                    return outcome
                # No checkpoint follows a stage's last step: a shared stage is not yet cached then.
                if self.checkpointer and step + 1 < stage.steps and self.checkpointer.should_save():
                    state = {"history": vars(history), "log": vars(log)}
                    self.checkpointer.save(model, self.stages, task.device, state)
        if history.steps < self.boundaries[index + 1]:
            raise RuntimeError(f"{task.name} ran out of batches after {history.steps} steps")
        return None

    def _is_calibrating_tau(self) -> bool:
        """Return True if a head recalibrates τ periodically, which a CUDA graph cannot capture."""
        return any(head.state.is_measured for head in self.heads)

    def _evaluate(self) -> TrainingOutcome | None:
        """Evaluate the current step. Return the outcome if it is the last or is pruned."""
        task, model, history = self.task, self.model, self.history
        history.curves += [(history.steps, "train", *item) for item in self.log.pop_means()]
        is_candidate = history.steps in self.candidate_steps
        is_last = history.steps == self.total_steps
        sample_limit = None if is_candidate or is_last else self.sample_limit
        evaluation = evaluate_model(task, model, history, sample_limit)
        if is_candidate:
            history.update_best(task, model, evaluation)
        if is_last:
            evaluation = history.restore_best(model) or evaluation
            outcome = TrainingOutcome("done", model, history, *evaluation)
            if isinstance(task, SupportsExtraSplits):
                return replace(outcome, details=task.evaluate_extra_splits(model))
            return outcome
        if self.should_prune(get_ranking_scores(task, history)):
            return TrainingOutcome("pruned", model, history, *evaluation)
        return None

    def _load_batches(self, stage: Stage, first_step: int) -> Generator[Any, None, None]:
        """Yield the task's batches, and count the time to load them as training time."""
        start_time = time.perf_counter()
        for batch in self.task.batches(stage, first_step):
            self.history.train_s += time.perf_counter() - start_time
            yield batch
            start_time = time.perf_counter()


def _set_learning_rates(stage: Stage, rates: list[float]) -> None:
    for group, rate in zip(stage.optimizer.param_groups, rates, strict=True):
        if isinstance(group["lr"], torch.Tensor):  # A CUDA graph reads this tensor's memory.
            group["lr"].fill_(rate)
        else:
            group["lr"] = rate


def _validate_recipe_keys(task: Task, stages: list[Stage]) -> None:
    """Raise InputError if a recipe key is set, and would be stored, but no stage uses `Recipe`."""
    if any(stage.follows_recipe for stage in stages):
        return
    for key in RECIPE_KEYS:
        if getattr(task.config, key) not in (task.Config.model_fields[key].default, None):
            raise InputError(
                f"{task.name} builds a custom optimizer, so {key} would have no effect; omit "
                f"{key}, or build the task's stages with Recipe.of(config).stage(...)"
            )


def _has_finite_weights(model: nn.Module) -> bool:
    tensors = [tensor for name, tensor in model.state_dict().items() if "_extra_state" not in name]
    return bool(torch.stack([tensor.sum().isfinite() for tensor in tensors]).all())
