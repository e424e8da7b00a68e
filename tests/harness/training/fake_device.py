"""A fake GPU. Its tensors store their values on the CPU, and report torch's meta device.

It rejects operations on mixed devices, records those that would synchronize a GPU or be
nondeterministic on one, and replays captures as a CUDA graph does: without Python, on the same
memory.
"""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial
from types import SimpleNamespace
from unittest.mock import patch

import torch
import torch._dynamo  # Its import would fail within the modes.
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map

from rotbench.harness.training import cuda_graphs, process

FAKE_DEVICE, aten = torch.device("meta"), torch.ops.aten
SYNCHRONIZING_OPERATIONS = {
    "_local_scalar_dense",
    "nonzero",
    "masked_select",
    "equal",
    "_unique2",
    "_linalg_eigh",
}
SYNCHRONIZING_OPERATIONS |= {"_linalg_svd", "_linalg_check_errors", "bincount"}
# These raise on CUDA, according to the docs of torch.use_deterministic_algorithms.
NONDETERMINISTIC_OPERATIONS = {
    *(
        f"{pool}_backward"
        for pool in ("avg_pool3d", "_adaptive_avg_pool2d", "_adaptive_avg_pool3d")
    ),
    *(f"{pool}_backward" for pool in ("adaptive_max_pool2d", "fractional_max_pool2d")),
    *(
        f"upsample_{mode}_backward"
        for mode in ("linear1d", "bilinear2d", "bicubic2d", "trilinear3d")
    ),
    *(f"reflection_pad{rank}d_backward" for rank in "123"),
    *("grid_sampler_2d_backward", "grid_sampler_3d_backward", "nll_loss2d_forward", "max_unpool2d"),
    *("_ctc_loss_backward", "put_", "histc", "bincount", "median", "nanmedian"),
}


class FakeDeviceTensor(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl
    is_meta = False

    @staticmethod
    def __new__(cls, cpu_tensor):
        layout = {"strides": cpu_tensor.stride(), "storage_offset": cpu_tensor.storage_offset()}
        tensor = cls._make_wrapper_subclass(
            cls, cpu_tensor.shape, **layout, dtype=cpu_tensor.dtype, device=FAKE_DEVICE
        )
        tensor.cpu_tensor = cpu_tensor
        return tensor

    def __repr__(self):
        return f"FakeDeviceTensor({self.cpu_tensor})"

    def __reduce_ex__(self, protocol):
        return self.cpu_tensor.__reduce_ex__(protocol)

    def __deepcopy__(self, memo):
        return self.clone()

    def tolist(self):
        return self.cpu().tolist()

    @classmethod
    def __torch_dispatch__(cls, operation, types, args=(), kwargs=None):
        raise AssertionError("a fake tensor was used outside `use_fake_device`")


class FakeDeviceMode(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.synchronizations, self.nondeterministic, self._captured = [], set(), None

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        name, kwargs = operation.overloadpacket.__name__, kwargs or {}
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
        has_device_input = any(isinstance(tensor, FakeDeviceTensor) for tensor in tensors)
        has_device_output = (
            kwargs.get("device") == FAKE_DEVICE if kwargs.get("device") else has_device_input
        )
        if not (has_device_input or has_device_output):
            return operation(*args, **kwargs)
        self._inspect_operation(name, args, kwargs, tensors, has_device_output)
        unwrapped = tree_map(lambda leaf: getattr(leaf, "cpu_tensor", leaf), (args, kwargs))
        unwrapped[1].update({"device": torch.device("cpu")} if "device" in kwargs else {})
        if self._captured is not None and not operation.is_view:
            self._snapshot_storages(unwrapped)
        result = operation(*unwrapped[0], **unwrapped[1])
        if self._captured is not None and not operation.is_view:
            self._captured.append((operation, unwrapped, result))
        if name == "copy_":
            return args[0]
        if not has_device_output:
            return result
        wrapped = tree_map(
            lambda leaf: FakeDeviceTensor(leaf) if isinstance(leaf, torch.Tensor) else leaf, result
        )
        return (
            wrapped
            if result is None
            else return_and_correct_aliasing(operation, args, kwargs, wrapped)
        )

    def _inspect_operation(self, name, args, kwargs, tensors, has_device_output):
        on_host = [tensor for tensor in tensors if not isinstance(tensor, FakeDeviceTensor)]
        is_index = name.startswith(("index", "_index_put")) and isinstance(args[1], list)
        has_mask = is_index and any(getattr(i, "dtype", None) == torch.bool for i in args[1])
        if name in ("copy_", "_to_copy"):
            is_async = kwargs.get("non_blocking") or args[2:] == (True,)
            is_upload = (
                on_host and has_device_output and (name == "_to_copy" or on_host[0] is args[1])
            )
            synchronizes = not is_async if is_upload else bool(on_host) or not has_device_output
        else:
            assert is_index or not any(t.ndim for t in on_host), (
                f"{name} got tensors of two devices"
            )
            synchronizes = name in SYNCHRONIZING_OPERATIONS or has_mask or (is_index and on_host)
        assert self._captured is None or not (synchronizes or any(t.ndim for t in on_host)), name
        if synchronizes:
            self.synchronizations.append(name)
        self.nondeterministic |= {name} & NONDETERMINISTIC_OPERATIONS

    def _snapshot_storages(self, arguments):
        for leaf in tree_leaves(arguments):
            if isinstance(leaf, torch.Tensor):
                storage = leaf.untyped_storage()
                if storage.data_ptr() not in self._snapshots:
                    self._snapshots[storage.data_ptr()] = storage, storage.clone()

    def capture(self, step):
        self._captured, self._snapshots, rng_state = [], {}, torch.get_rng_state()
        try:
            result = step()
        finally:
            operations, self._captured = self._captured, None
        for storage, content in self._snapshots.values():
            storage.copy_(content)
        torch.set_rng_state(rng_state)

        @torch.no_grad()
        def replay():
            for operation, (args, kwargs), outputs in operations:
                new_outputs = operation(*args, **kwargs)
                for output, new_output in zip(
                    tree_leaves(outputs), tree_leaves(new_outputs), strict=True
                ):
                    if output is not None and output.data_ptr() != new_output.data_ptr():
                        output.copy_(new_output)

        return replay, result


class _ConstructorMode(TorchFunctionMode):
    """Handles the tensor constructors that bypass a dispatch mode."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        if function in (torch.tensor, torch.as_tensor) and kwargs.get("device") == FAKE_DEVICE:
            return function(*args, **kwargs | {"device": None}).to(FAKE_DEVICE)
        if function is torch.Tensor.new_tensor and isinstance(args[0], FakeDeviceTensor):
            return torch.tensor(args[1], dtype=args[0].dtype).to(FAKE_DEVICE)
        return function(*args, **kwargs)


class _InlineExecutor(ThreadPoolExecutor):
    """Runs work on the calling thread, since torch's modes are thread-local."""

    def submit(self, function, *args):
        return SimpleNamespace(result=partial(function, *args))


@contextmanager
def use_fake_device(use_graphs=True):
    device = FakeDeviceMode()
    with ExitStack() as stack:
        for patched in (
            patch.object(process, "select_device", lambda use_gpu: FAKE_DEVICE),
            patch.object(
                cuda_graphs.CudaGraphBackend, "supports_device", lambda self, device: True
            ),
            patch.dict("os.environ", ROTBENCH_CUDA_GRAPHS=str(int(use_graphs))),
            patch.object(
                cuda_graphs.CudaGraphBackend, "use_capture_stream", lambda self: nullcontext()
            ),
            patch.object(
                cuda_graphs.CudaGraphBackend, "capture", lambda self, step: device.capture(step)
            ),
            patch("torch.optim.optimizer._get_fused_kernels_supported_devices", lambda: ["meta"]),
            patch("torch.__future__._overwrite_module_params_on_conversion", True),
            patch("rotbench.tasks.data.parallel.ThreadPoolExecutor", _InlineExecutor),
            patch.object(torch, "meta", torch.cpu, create=True),
            _ConstructorMode(),
            device,
        ):
            stack.enter_context(patched)
        yield device
