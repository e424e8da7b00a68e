"""PoseLSTM (Walch et al., ICCV 2017): the original GoogLeNet, with three recurrent heads."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from ....layers import InputError
from ...core.backbone import Backbone
from ...core.devices import disable_autocast
from ...data.caching import fingerprint_files
from ...data.pickles import read_pickled_mapping
from .cnn import init_small_weights

_BRANCHES = ("1x1", "3x3_reduce", "3x3", "5x5_reduce", "5x5", "pool_proj")
_BRANCH_WIDTHS = {
    "3a": (64, 96, 128, 16, 32, 32),
    "3b": (128, 128, 192, 32, 96, 64),
    "4a": (192, 96, 208, 16, 48, 64),
    "4b": (160, 112, 224, 24, 64, 64),
    "4c": (128, 128, 256, 24, 64, 64),
    "4d": (112, 144, 288, 32, 64, 64),
    "4e": (256, 160, 320, 32, 128, 128),
    "5a": (256, 160, 320, 32, 128, 128),
    "5b": (384, 192, 384, 48, 128, 128),
}
_AUXILIARY_HEADS = {"4a": "loss1", "4d": "loss2"}


class PoseLstm(Backbone):
    """GoogLeNet with three LSTM heads, each of which outputs a position and a raw rotation."""

    name = "poselstm"
    inputs = "images"
    only_for = ("relocalization",)
    cpus = 4
    defaults: ClassVar = {
        **{"size": 224, "steps": 20_000, "batch_size": 75, "lr": 5e-4, "decay": "none"},
        **{"eps": 1.0, "weight_decay": 0.0625, "pretrained": True},
    }

    def __init__(self) -> None:
        self._validated_digests: set[str] = set()

    def build(self, outputs: int) -> nn.Module:
        return _PoseLstmNetwork(outputs)

    def fingerprint(self, config: Any) -> str | None:
        if config.size != 224:
            raise InputError(f"poselstm requires size=224, not {config.size}")
        if not config.pretrained:
            return None
        if not (config.weights and Path(config.weights).is_file()):
            raise InputError(
                f"poselstm needs weights=<places-googlenet.pickle>, but {config.weights} is not a "
                "file. Download it with `rotbench data fetch places`, or set pretrained=false."
            )
        digest = fingerprint_files([Path(config.weights)])
        if digest not in self._validated_digests:
            with torch.device("meta"):
                list(_read_places_weights(_PoseLstmNetwork(4), Path(config.weights)))
            self._validated_digests.add(digest)
        return digest

    def load_pretrained(self, network: Any, config: Any) -> None:
        for parameter, values in _read_places_weights(network, Path(config.weights)):
            parameter.detach().copy_(torch.tensor(values))


def _read_places_weights(network: Any, path: Path) -> Iterator[tuple[Tensor, np.ndarray]]:
    """Yield each pretrained parameter of `network` with its values from `path`."""
    weights = read_pickled_mapping(path)
    for name, layer in network.layers.items():
        for index, parameter in enumerate(layer.parameters()):
            values = np.asarray(weights.get(f"{name}_{index}", ()), np.float32)
            if values.squeeze().shape != parameter.squeeze().shape:
                raise InputError(
                    f"{path} lacks {name}_{index} of shape {tuple(parameter.shape)}, so it is not "
                    "the Places GoogLeNet; download that with `rotbench data fetch places`"
                )
            yield parameter, values.reshape(parameter.shape)


class _PoseLstmNetwork(nn.Module):
    def __init__(self, outputs: int) -> None:
        super().__init__()
        self.layers = nn.ModuleDict()  # These are the pretrained layers, under their Caffe names.
        self._add_conv("conv1/7x7_s2", 3, 64, 7, stride=2)
        self._add_conv("conv2/3x3_reduce", 64, 64, 1)
        self._add_conv("conv2/3x3", 64, 192, 3)
        channels = 192
        for block, widths in _BRANCH_WIDTHS.items():
            inputs = channels, channels, widths[1], channels, widths[3], channels
            for branch, *sizes in zip(_BRANCHES, inputs, widths, (1, 1, 3, 1, 5, 1), strict=True):
                self._add_conv(f"inception_{block}/{branch}", *sizes)
            channels = widths[0] + widths[2] + widths[4] + widths[5]
            if head := _AUXILIARY_HEADS.get(block):
                self._add_conv(f"{head}/conv", channels, 128, 1)
                self.layers[f"{head}/fc"] = init_small_weights(nn.Linear(2048, 1024))
        self.main = init_small_weights(nn.Linear(1024, 2048))
        self.readers = nn.ModuleList([_GridLstm(32, 0.7), _GridLstm(32, 0.7), _GridLstm(64, 0.5)])
        position_weights = [torch.randn(3, 1024) / 2 for _ in range(3)]
        self.outputs = nn.ModuleList(init_small_weights(nn.Linear(1024, outputs)) for _ in range(3))
        for layer, weight in zip(self.outputs, position_weights, strict=True):
            layer.get_parameter("weight").detach()[:3] = weight

    def forward(self, images: Tensor) -> Tensor:
        """Return (B, 3, outputs) in training, with the main head last, and else (B, outputs)."""
        x = _normalize_local_response(_downsample(self._run("conv1/7x7_s2", 255 * images)))
        x = self._run("conv2/3x3", self._run("conv2/3x3_reduce", x))
        x = _downsample(_normalize_local_response(x))
        features = []
        for block in _BRANCH_WIDTHS:
            x = self._run_inception(f"inception_{block}", x)
            if self.training and (head := _AUXILIARY_HEADS.get(block)):
                pooled = self._run(f"{head}/conv", functional.avg_pool2d(x, 5, 3))
                features.append(self._run(f"{head}/fc", pooled.flatten(1)))
            x = _downsample(x) if block in ("3b", "4e") else x
        features.append(self.main(x.mean((2, 3))).relu())
        head_inputs = enumerate(features, 3 - len(features))
        poses = [self.outputs[index](self.readers[index](inputs)) for index, inputs in head_inputs]
        return torch.stack(poses, 1) if self.training else poses[0]

    def _add_conv(self, name: str, inputs: int, outputs: int, size: int, stride: int = 1) -> None:
        self.layers[name] = init_small_weights(nn.Conv2d(inputs, outputs, size, stride, size // 2))

    def _run(self, layer_name: str, x: Tensor) -> Tensor:
        return self.layers[layer_name](x).relu_()

    def _run_inception(self, name: str, x: Tensor) -> Tensor:
        conv3 = self._run(f"{name}/3x3", self._run(f"{name}/3x3_reduce", x))
        conv5 = self._run(f"{name}/5x5", self._run(f"{name}/5x5_reduce", x))
        pooled = self._run(f"{name}/pool_proj", functional.max_pool2d(x, 3, 1, 1))
        return torch.cat([self._run(f"{name}/1x1", x), conv3, conv5, pooled], 1)


class _GridLstm(nn.Module):
    """Reshapes the features to 32 rows, and runs bidirectional LSTMs over rows and columns."""

    def __init__(self, column_count: int, dropout: float) -> None:
        super().__init__()
        self.rows = nn.LSTM(column_count, 256, batch_first=True, bidirectional=True)
        self.columns = nn.LSTM(32, 256, batch_first=True, bidirectional=True)
        self.dropout = nn.Dropout(dropout)
        for parameter in self.parameters():
            (nn.init.xavier_normal_ if parameter.ndim == 2 else nn.init.zeros_)(parameter)

    def forward(self, features: Tensor) -> Tensor:
        grid = features.unflatten(1, (32, -1)).float()
        with disable_autocast(grid.device):  # cuDNN would use float16, with no loss scaling.
            states = [*self.rows(grid)[1][0], *self.columns(grid.mT)[1][0]]
        return self.dropout(torch.cat(states, 1))


def _downsample(x: Tensor) -> Tensor:
    return functional.max_pool2d(x, 3, 2, 1)


def _normalize_local_response(x: Tensor) -> Tensor:
    """Replace torch's `local_response_norm`, whose 3D pooling has a nondeterministic gradient."""
    means = functional.avg_pool2d(x.square().flatten(2), (5, 1), 1, (2, 0)).view(x.shape)
    return (x / (1e-4 * means + 1) ** 0.75).contiguous(memory_format=torch.channels_last)
