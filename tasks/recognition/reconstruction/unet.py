"""U-Nets in two and three dimensions."""

import itertools
from collections.abc import Sequence

import torch
from torch import Tensor, nn


class UNet(nn.Module):
    """A U-Net in which `encoders[i]` halves the resolution and outputs `widths[i]` channels."""

    def __init__(
        self, inputs: int, outputs: int, encoders: Sequence[nn.Module], widths: list[int], dims: int
    ) -> None:
        super().__init__()
        conv, up, norm = {
            2: (nn.Conv2d, nn.ConvTranspose2d, nn.BatchNorm2d),
            3: (nn.Conv3d, nn.ConvTranspose3d, nn.BatchNorm3d),
        }[dims]
        self.encoders, self.decoders = nn.ModuleList(encoders), nn.ModuleList()
        channels = widths[-1]
        for width in reversed(widths[:-1]):
            decoder = nn.Sequential(up(channels, width, 4, 2, 1), norm(width), nn.ReLU())
            self.decoders.append(decoder)
            channels = 2 * width
        # A single wide transposed convolution would be slow with so few output channels.
        self.output = nn.Sequential(
            conv(channels, channels, 3, padding=1), nn.ReLU(), up(channels, outputs, 2, 2)
        )
        self.shortcut = conv(inputs, outputs, 1)

    def encode(self, inputs: Tensor) -> list[Tensor]:
        levels = [inputs]
        for encoder in self.encoders:
            levels.append(encoder(levels[-1]))
        return levels

    def decode(self, levels: list[Tensor]) -> Tensor:
        inputs, *skips, features = levels
        for decoder, skip in zip(self.decoders, reversed(skips), strict=True):
            features = torch.cat([_crop_like(decoder(features), skip), skip], 1)
        return _crop_like(self.output(features), inputs) + self.shortcut(inputs)

    def forward(self, inputs: Tensor) -> Tensor:
        return self.decode(self.encode(inputs))


def build_resnet18_unet(inputs: int, outputs: int, width: int) -> UNet:
    """Return a 2D U-Net whose encoder equals ResNet18 if `width` is 64."""
    from timm.models.resnet import BasicBlock, downsample_conv

    widths = [width, width, 2 * width, 4 * width, 8 * width]
    stem = nn.Conv2d(inputs, width, 7, 2, 3, bias=False)
    encoders = [
        nn.Sequential(stem, nn.BatchNorm2d(width), nn.ReLU()),
        nn.Sequential(nn.MaxPool2d(3, 2, 1), BasicBlock(width, width), BasicBlock(width, width)),
    ]
    for before, after in itertools.pairwise(widths[1:]):
        strided_block = BasicBlock(before, after, 2, downsample_conv(before, after, 1, 2))
        encoders.append(nn.Sequential(strided_block, BasicBlock(after, after)))
    return UNet(inputs, outputs, encoders, widths, dims=2)


def build_voxel_unet(inputs: int, width: int, voxels: int) -> UNet:
    """Return a 3D U-Net that doubles its width at each level, down to 2³ voxels."""
    widths = [width * 2**level for level in range(voxels.bit_length() - 2)]
    encoders = [
        nn.Sequential(nn.Conv3d(before, after, 4, 2, 1), nn.BatchNorm3d(after), nn.LeakyReLU())
        for before, after in itertools.pairwise([inputs, *widths])
    ]
    return UNet(inputs, 1, encoders, widths, dims=3)


def _crop_like(features: Tensor, reference: Tensor) -> Tensor:
    """Crop `features` to `reference`, since an odd size upsamples to one element too many."""
    return features[tuple(map(slice, (*features.shape[:2], *reference.shape[2:])))]
