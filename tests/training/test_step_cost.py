"""The launches and waits of one training step on Triton, and its replay as a CUDA graph."""

import contextlib
import copy
from functools import partial

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_map

from tests.devices import HAS_CUDA, INTERPRETER, NEEDS_CUDA, make_engine_case
from tests.operation_counts import count_triton_operations, is_launch, is_wait
from tests.training.test_devices import CONFIGS, make_trainer
from treeler_torch.data.batch import Batch
from treeler_torch.linear.batches import upload_ranges
from treeler_torch.tasks.tagger import Tagger
from treeler_torch.training import step
from treeler_torch.training.cuda_graphs import get_bucket_length
from treeler_torch.training.learners import LEARNERS, Learner

LAUNCH_LIMITS = {"pos": 12, "classifier": 12, "parser-first-order": 20, "constituency": 30}


def needs_cuda(test):
    for mark in NEEDS_CUDA:
        test = mark(test)
    return test


@pytest.fixture
def make_interpreted_trainer(use_engine, monkeypatch):
    """A function that returns a trainer whose scorers and structures all run in Triton's interpreter."""
    if HAS_CUDA:
        pytest.skip("a GPU replays the step as a graph")

    def make(config, **overrides):
        trainer = make_trainer(config, hash_bits=10, **overrides)
        use_engine(trainer.task, ("triton", "cpu"))
        trainer.reset()
        build_problems = trainer.task.problems

        def build_triton_problems(*arguments):
            problems = build_problems(*arguments)
            for structure, _ in problems:
                structure.backend = "triton"
            return problems

        monkeypatch.setattr(trainer.task, "problems", build_triton_problems)
        return trainer

    return make


@pytest.mark.slow
@pytest.mark.triton
@pytest.mark.parametrize("config", LAUNCH_LIMITS)
def test_a_step_on_triton_has_few_launches_and_no_wait(config, make_interpreted_trainer):
    trainer = make_interpreted_trainer(config)
    for _ in range(2):  # the first step also uploads constants
        with count_triton_operations() as counts:
            trainer._steps.run_step(np.argsort(trainer.train.lengths)[:1])
    assert counts["_update_tables"] == counts["_pad_words"] == 1
    assert 1 + counts["launches"] <= LAUNCH_LIMITS[config], counts  # a GPU also copies the batch's ranges
    assert not counts["waits"]


def trace_step(trainer, batch, monkeypatch):
    """Return what a CUDA graph would record: each launch, with the addresses of the tensors that outlive the step."""
    from treeler_torch.triton_support.launch import Kernel

    names, tensors, trace, launch_kernel = {}, [], [], Kernel.__call__

    def describe(value, new_name=None):
        if not isinstance(value, torch.Tensor):
            return repr(value)
        tensors.append(value.untyped_storage())  # so that no address is used twice
        address = tensors[-1].data_ptr()
        return names.setdefault(address, new_name or address), value.storage_offset(), value.shape, value.stride()

    class Tracer(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, arguments=(), options=None):
            assert not is_wait(operator, arguments)
            trace.append((operator, tree_map(describe, (arguments, options))))
            result = operator(*arguments, **options or {})
            tree_map(partial(describe, new_name=f"result {len(trace)}"), result)
            return result

    def trace_kernel(kernel, *arguments, **options):
        trace.append((kernel, tree_map(describe, arguments), options))
        with _disable_current_modes():
            launch_kernel(kernel, *arguments, **options)

    describe(upload_ranges(batch, trainer.task.device).packed, "input")
    with monkeypatch.context() as patch, Tracer():
        patch.setattr(Kernel, "__call__", trace_kernel)
        trainer._steps._train_on_batch(batch)
    return trace


@pytest.mark.slow
@pytest.mark.triton
@pytest.mark.parametrize("config", CONFIGS)
def test_batches_of_one_shape_differ_only_in_the_graphs_input(config, make_interpreted_trainer, monkeypatch):
    trainer = make_interpreted_trainer(config, **({"candidates": 2} if config == "parser" else {}))
    lengths = trainer.train.lengths
    shortest = np.argsort(lengths)[:1]
    longer = np.argsort(lengths)[max(np.count_nonzero(lengths == lengths.min()) % len(lengths), 1), None]
    traces = []
    for step_index, sentences in enumerate([shortest, shortest, longer]):  # the first fills the caches
        trainer._linear.step_count = step_index
        batch = Batch(trainer.train, sentences, int(lengths[longer[0]]), step_index)
        traces.append(trace_step(trainer, batch, monkeypatch))
    assert traces[1] == traces[2]


@pytest.mark.parametrize("config", ["pos", "parser-first-order"])
@pytest.mark.parametrize("engine", [make_engine_case("torch", "cpu"), *INTERPRETER])
def test_the_values_that_a_step_writes_do_not_grow_with_the_table(config, engine, use_engine, monkeypatch):
    counts = []

    class WriteCounter(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, arguments=(), options=None):
            result = operator(*arguments, **options or {})
            if is_launch(operator) and isinstance(result, torch.Tensor):
                counts[-1] += arguments[1][0].numel() if "index_put" in str(operator) else result.numel()
            return result

    if engine[0] == "triton":
        from tests.dp.triton_interpreter import Accesses

        def count_writes(_, kind, pointers, mask, *__):
            counts[-1] += (kind != "load") * np.broadcast_to(mask.data, pointers.data.shape).sum()

        monkeypatch.setattr(Accesses, "record", count_writes)

    for hash_bits in (12, 13, 16):  # the first fills the caches
        trainer = make_trainer(config, hash_bits=hash_bits)
        use_engine(trainer.task, engine)
        trainer.reset()
        counts.append(0)
        with WriteCounter() if engine[0] == "torch" else contextlib.nullcontext():
            trainer._steps.run_step(np.argsort(trainer.train.lengths)[:1])
    assert 0 < counts[2] < 1.2 * counts[1]  # a larger table has fewer collisions


def test_buckets_are_few_and_waste_less_than_a_third():
    lengths = np.arange(1, 1001)
    buckets = np.array([get_bucket_length(length) for length in lengths.tolist()])
    assert np.unique(buckets).tolist() == [15, 31, 47, 63, 95, 127, 191, 255, 383, 511, 767, 1023]
    assert (buckets >= lengths).all()
    assert (lengths / buckets > 2 / 3)[lengths > 31].all()


def train_weights(config, **overrides):
    trainer = make_trainer(config, **{"device": "cuda", "batch_size": 4, "epochs": 2} | overrides)
    trainer.fit()
    return trainer, [epoch.loss for epoch in trainer.history], trainer.task.state_dict()


@needs_cuda
@pytest.mark.parametrize("learner", ["max-margin", "log-linear"])
@pytest.mark.parametrize("config", CONFIGS)
def test_graphs_give_exactly_the_weights_of_eager_steps(config, learner, monkeypatch):
    trainer, *replayed = train_weights(config, learner=learner)
    assert trainer._steps._graphs._graphs
    monkeypatch.setattr(step.StepGraphs, "run", lambda _, run_step, batch: run_step(batch))
    _, *eager = train_weights(config, learner=learner)
    torch.testing.assert_close(replayed, eager, atol=0, rtol=0)


@needs_cuda
@pytest.mark.parametrize("config", CONFIGS)
def test_a_replayed_step_is_one_copy_and_never_waits(config):
    trainer, sentences = make_trainer(config, device="cuda"), np.arange(4)
    trainer._steps.run_step(sentences)
    torch.cuda.set_sync_debug_mode("error")
    try:
        with count_triton_operations() as counts:
            trainer._steps.run_step(sentences)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert counts["launches"] == counts["aten.copy_.default"] == 1


@needs_cuda
@pytest.mark.parametrize("config", ["pos", "parser", "constituency", "classifier"])
def test_a_resumed_run_gives_exactly_the_weights_of_an_unbroken_one(config):
    interrupted, resumed = (make_trainer(config, device="cuda", batch_size=4, epochs=3) for _ in range(2))
    states = []

    class Checkpoint:
        def is_due(self):
            return len(interrupted.history) == 1 and interrupted._progress.step == 3

        def write(self, state):
            states.append(copy.deepcopy(state))

    interrupted.fit(checkpoint=Checkpoint())
    resumed.load_state_dict(*states)
    resumed.fit()
    torch.testing.assert_close(resumed.task.state_dict(), interrupted.task.state_dict(), atol=0, rtol=0)


@needs_cuda
def test_a_users_subclass_or_loss_is_not_captured():
    class CustomTagger(Tagger):
        name = "custom"

    learner = Learner("custom", lambda *arguments, **options: LEARNERS["log-linear"].loss(*arguments, **options))
    for overrides in ({"task": CustomTagger}, {"learner": learner}):
        assert train_weights("pos", **overrides)[0]._steps._graphs is None


@needs_cuda
@pytest.mark.parametrize(
    ("config", "overrides"),
    [
        ("pos", {"order": 0}),
        ("pos", {"order": 2}),
        ("pos", {"target": "xpos", "l1": 0.01}),
        ("classifier", {"strategy": "pairwise", "class_weights": "balanced"}),
    ],
)
def test_other_settings_train_as_on_the_cpu(config, overrides):
    _, *on_gpu = train_weights(config, learner="log-linear", min_gradient=0, **overrides)
    _, *on_cpu = train_weights(config, learner="log-linear", min_gradient=0, device="cpu", **overrides)
    torch.testing.assert_close(on_gpu, on_cpu, atol=1e-3, rtol=1e-3, check_device=False)
