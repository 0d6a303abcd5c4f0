"""Every layer under autocast, checkpointing, multiprocessing, sharding and compilation. Eager mode is the reference."""

import copy
import gc
import pickle
import subprocess
import sys
from functools import partial
from importlib import import_module
from importlib.util import find_spec

import pytest
import torch
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import treeler_torch as tt
from tests.nn.random_layers import BIO

SIZE = 5


class Transformer(torch.nn.Module):
    """`CRFForTokenClassification` behind the other layers' interface."""

    def __init__(self):
        super().__init__()
        from tests.nn.tiny_encoders import make_config
        from treeler_torch.nn.hf import CRFConfig, CRFForTokenClassification

        tagger = make_config(hidden_size=SIZE, num_attention_heads=1, id2label=dict(enumerate(BIO)))
        self.model = CRFForTokenClassification(CRFConfig(tagger=tagger))
        self.model.get_input_embeddings().requires_grad_(False)  # `inputs_embeds` bypasses them

    def loss(self, states, tags, mask):
        return self.model(inputs_embeds=states, labels=tags, word_mask=mask).loss

    def decode(self, states, mask):
        return self.model(inputs_embeds=states, word_mask=mask).logits.argmax(-1).where(mask, -100)


make_biaffine = partial(tt.nn.BiaffineParser, SIZE, 3, arc_size=4, label_size=4, sibling_size=4)
LAYERS = {
    "crf": partial(tt.nn.CRF, BIO),
    "unconstrained": partial(tt.nn.CRF, SIZE, trigrams=True),
    "trigram-hinge": partial(tt.nn.CRF, BIO, trigrams=True, criterion=tt.hinge_loss),
    "semi-crf": partial(tt.nn.SemiCRF, SIZE, 3),
    "non-projective": make_biaffine,
    "siblings": partial(make_biaffine, projective=True, order=2),
    "spans": partial(tt.nn.SpanParser, SIZE, 3, span_size=4, label_size=4),
    "transformer": Transformer,
}


class Model(torch.nn.Module):
    def __init__(self, name):
        super().__init__()
        torch.manual_seed(0)
        self.encoder, self.layer = torch.nn.Linear(SIZE, SIZE), LAYERS[name]()
        for parameter in self.parameters():
            parameter.data.normal_(std=0.5)
        self.eval()

    def forward(self, inputs, targets, mask):
        return self.layer.loss(self.encoder(inputs), targets, mask)

    def decode(self, inputs, mask):
        return self.layer.decode(self.encoder(inputs), mask)

    def make_batch(self, length=7):
        """Return inputs, targets and a mask for three sentences: a full one, one with holes and an empty one."""
        mask = torch.arange(length) % 3 < torch.tensor([3, 2, 0])[:, None]
        return torch.randn(3, length, SIZE), self.decode(3 * torch.randn(3, length, SIZE), mask), mask

    def compute_gradients(self, loss):
        self.zero_grad()
        loss.backward()
        return {name: parameter.grad for name, parameter in self.named_parameters() if parameter.requires_grad}


@pytest.fixture(params=LAYERS)
def model(request):
    return Model(request.param)


def assert_same_step(model, loss, batch, **tolerances):
    expected = model(*batch)
    assert_close((loss, model.compute_gradients(loss)), (expected, model.compute_gradients(expected)), **tolerances)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_autocast(model, dtype):
    inputs, _, mask = batch = model.make_batch()
    with torch.autocast("cpu", dtype):
        loss, best = model(*batch), model.decode(inputs, mask)
    assert_same_step(model, loss, batch, rtol=0.1, atol=0.25)
    assert_close(loss, model(*batch), rtol=0.02, atol=0)
    assert model(inputs, best, mask) < loss


def test_inference_mode_before_training(model):
    fresh = copy.deepcopy(model)
    inputs, _, mask = batch = model.make_batch()
    with torch.inference_mode():
        results = fresh(*batch), fresh.decode(inputs, mask)
    assert_close(results, (model(*batch), model.decode(inputs, mask)))
    assert_close(fresh.compute_gradients(fresh(*batch)), model.compute_gradients(model(*batch)))


@pytest.mark.parametrize("reentrant", [False, True])
def test_gradient_checkpointing(model, reentrant):
    batch = model.make_batch()
    batch[0].requires_grad_()
    assert_same_step(model, checkpoint(model, *batch, use_reentrant=reentrant), batch)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_deepcopy_and_pickle(model, clone):
    batch, other = model.make_batch(), clone(model)
    assert_close(other.compute_gradients(other(*batch)), model.compute_gradients(model(*batch)))
    assert set(other.parameters()).isdisjoint(model.parameters())


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*fork")
def test_dataloader_workers_after_use_in_the_parent(model):
    def run_model(batch):
        inputs, _, mask = batch
        return model(*batch).detach(), model.decode(inputs, mask)

    batches = [model.make_batch(length) for length in (4, 9)]
    expected = [*map(run_model, batches)]
    options = {"num_workers": 2, "multiprocessing_context": "fork", "timeout": 100}
    assert_close([*torch.utils.data.DataLoader(batches, batch_size=None, collate_fn=run_model, **options)], expected)


def compute_sharded_results(model, batch):
    """Return the gradients and the best structures of a copy of `model` whose layer is its own FSDP unit."""
    model, mesh = copy.deepcopy(model), init_device_mesh("cpu", (2,))
    fully_shard(getattr(model.layer, "model", model.layer), mesh=mesh, reshard_after_forward=True)
    gradients = model.compute_gradients(model(*batch))
    gradients = {name: value.full_tensor() for name, value in gradients.items() if name.startswith("layer.")}
    return gradients, model.decode(batch[0], batch[2])


def train_on_one_rank(rank, output_directory):
    import_module("torch.distributed.nn")  # imported later, it keeps the group, whose threads can abort the exit
    torch.distributed.init_process_group("gloo", f"file://{output_directory}/store", rank=rank, world_size=2)
    for name, (model, batches) in torch.load(f"{output_directory}/models", weights_only=False).items():
        parallel = torch.nn.parallel.DistributedDataParallel(model)
        for _ in range(2):  # an unused parameter raises on the second step
            gradients = model.compute_gradients(parallel(*batches[rank]))
        torch.save([gradients, *compute_sharded_results(model, batches[rank])], f"{output_directory}/{name}-{rank}")
    del parallel  # as the last owner of the group, it could deadlock with those threads
    gc.collect()
    torch.distributed.destroy_process_group()


@pytest.mark.slow
def test_ddp_and_fsdp_match_a_single_process(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    models = {name: Model(name) for name in LAYERS if name != "transformer" or find_spec("transformers")}
    cases = {name: (model, [model.make_batch(5), model.make_batch(8)]) for name, model in models.items()}
    torch.save(cases, tmp_path / "models")
    torch.multiprocessing.spawn(train_on_one_rank, (tmp_path,), nprocs=2)
    for name, (model, batches) in cases.items():
        expected = model.compute_gradients(sum(model(*batch) for batch in batches) / 2)
        layer_gradients = {key: value for key, value in expected.items() if key.startswith("layer.")}
        for rank, (inputs, _, mask) in enumerate(batches):
            assert_close(
                torch.load(tmp_path / f"{name}-{rank}"), [expected, layer_gradients, model.decode(inputs, mask)]
            )


@pytest.mark.filterwarnings("ignore:There is a performance drop")
def test_vmap_and_grad_give_each_sentences_gradient(model):
    def loss(parameters, *sentence):
        return torch.func.functional_call(model, parameters, tuple(tensor[None] for tensor in sentence))

    inputs, _, mask = batch = model.make_batch()
    parameters = {name: parameter.detach() for name, parameter in model.named_parameters() if parameter.requires_grad}
    gradients = torch.func.vmap(torch.func.grad(loss), (None, 0, 0, 0))(parameters, *batch)
    for row in range(3):
        expected = model.compute_gradients(model(*(tensor[row, None] for tensor in batch)))
        assert_close({name: gradient[row] for name, gradient in gradients.items()}, expected)
    assert torch.func.vmap(model.decode)(inputs[:, None], mask[:, None])[:, 0].equal(model.decode(inputs, mask))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "compiler"), [(name, "inductor" if name == "crf" else "aot_eager") for name in LAYERS]
)
def test_one_compiled_graph_handles_every_length(name, compiler):
    def run_step(inputs, targets, mask):
        return model(inputs, targets, mask), model.decode(inputs, mask)

    torch.compiler.reset()
    model, compiled = Model(name), torch.compile(run_step, backend=compiler, fullgraph=True)
    for length in range(6, 22):
        inputs, _, mask = batch = model.make_batch(length)
        for tensor in batch:  # or torch would first compile for a fixed length
            torch._dynamo.maybe_mark_dynamic(tensor, [axis for axis, size in enumerate(tensor.shape) if size >= length])
        with torch.compiler.set_stance("default" if length == 6 else "fail_on_recompile"):
            loss, best = compiled(*batch)
        assert_same_step(model, loss, batch, rtol=1e-4, atol=1e-4)
        assert best.equal(model.decode(inputs, mask))


@pytest.mark.slow
def test_the_layers_import_no_extra():
    code = (
        "import sys, torch, treeler_torch as tt;"
        "tt.nn.CRF(['O', 'B-X']).entities(torch.zeros(1, 2, 2));"
        "print({'transformers', 'triton', 'tensorboard', 'onnx'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
