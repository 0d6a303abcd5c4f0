"""An accelerator named "simulated", whose tensors wrap CPU tensors. It counts launches and waits.

Like a GPU, it refuses `.numpy()` and operations that mix its tensors with the CPU's. Importing this module makes it
torch's accelerator for the whole process, so only the tests in `tests/simulated`, which get a process of their own, do.
"""

from collections import Counter
from contextlib import contextmanager
from functools import partial

import torch
from torch.utils import _pytree as pytree
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

from tests.operation_counts import is_launch, is_wait

_setup_privateuseone_for_python_backend("simulated")
DEVICE = torch.device("simulated", 0)
COUNTS = Counter()
aten = torch.ops.aten


@contextmanager
def count_operations():
    """Yield a counter that receives the block's "launches" and "waits" when it ends."""
    counts, before = Counter(), COUNTS.copy()
    yield counts
    counts.update(COUNTS - before)


class SimulatedTensor(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, storage):
        geometry = {"strides": storage.stride(), "storage_offset": storage.storage_offset()}
        wrapper = torch.Tensor._make_wrapper_subclass(
            cls, storage.shape, dtype=storage.dtype, device=DEVICE, **geometry
        )
        wrapper.cpu_tensor = storage
        return wrapper

    def __repr__(self):
        return f"SimulatedTensor({self.cpu_tensor})"

    def tolist(self):
        return self.cpu().tolist()

    def numpy(self, force=False):
        if force:
            return self.detach().cpu().numpy()
        raise TypeError(f"a tensor on {DEVICE} has no array")

    @classmethod
    def __torch_dispatch__(cls, operator, types, args=(), kwargs=None):
        return run_on_cpu(operator, *args, **kwargs or {})


def run_on_cpu(operator, *args, **kwargs):
    leaves, structure = pytree.tree_flatten((args, kwargs))
    wrappers = [leaf for leaf in leaves if isinstance(leaf, SimulatedTensor)]
    is_copy = operator in (aten.copy_.default, aten._to_copy.default)
    may_mix_devices = is_copy or operator in (aten.index.Tensor, aten.index_put_.default, aten.index_put.default)
    if not may_mix_devices and any(type(leaf) is torch.Tensor and leaf.dim() for leaf in leaves):
        raise RuntimeError(f"{operator} mixes tensors on {DEVICE} and on the CPU")
    destination = args[0].device if operator is aten.copy_.default else kwargs.get("device") or DEVICE
    is_download = destination.type == "cpu"
    COUNTS.update(launches=is_launch(operator), waits=is_download or is_wait(operator, args))

    args, kwargs = pytree.tree_unflatten([getattr(leaf, "cpu_tensor", leaf) for leaf in leaves], structure)
    if "device" in kwargs:
        kwargs["device"] = torch.device("cpu")
    outputs = operator(*args, **kwargs)
    mutated = {id(wrapper.cpu_tensor): wrapper for wrapper in wrappers if operator._schema.is_mutable}

    def wrap_output(tensor):
        return mutated[id(tensor)] if id(tensor) in mutated else SimulatedTensor(tensor)

    return outputs if is_download else pytree.tree_map_only(torch.Tensor, wrap_output, outputs)


# Operators without a tensor argument never reach `__torch_dispatch__`.
LIBRARY = torch.library.Library("aten", "IMPL")
for factory in [aten.empty.memory_format, aten.empty_strided.default, aten.eye.default, aten.eye.m]:
    LIBRARY.impl(factory, partial(run_on_cpu, factory), "PrivateUse1")
for factory in [aten.arange.default, aten.arange.start, aten.arange.start_step]:
    LIBRARY.impl(factory, partial(run_on_cpu, factory), "PrivateUse1")
LIBRARY.impl("_copy_from", lambda source, target, *_: run_on_cpu(aten.copy_.default, target, source), "PrivateUse1")
