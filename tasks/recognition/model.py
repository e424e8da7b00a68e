"""The recognition model: the network of each branch, and the fusion of their outputs."""

import zlib
from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from ..core.backbone import Backbone
from .config import RecognitionConfig
from .data.images import FILL_RATIO, build_camera_grid, find_nearest_view
from .reconstruction.learned import Reconstructor
from .spherical.network import ARCHITECTURES, SphericalCNN

RECONSTRUCTION_SEED = 0
"""All seeds share one reconstruction network, as they share GenRe in the paper."""
_GRAY_MEAN, _GRAY_STD = 0.449, 0.226  # These are ImageNet's, averaged over its channels.


def create_rng(seed: int, *tags: str | int) -> np.random.Generator:
    """Return a generator for `tags` that is independent of the trial's other random streams."""
    return np.random.default_rng([seed, zlib.crc32(repr(tags).encode())])


def seed_torch(seed: int, *tags: str | int) -> None:
    torch.manual_seed(int(create_rng(seed, "torch", *tags).integers(2**63)))


class ImageClassifier(nn.Module):
    """A linear classifier on trunk features of uint8 grayscale images (..., size, size)."""

    def __init__(self, trunk: nn.Module, size: int, class_count: int, extra_dim: int = 0) -> None:
        super().__init__()
        self.trunk = trunk
        with torch.no_grad():
            self.width = trunk.eval()(torch.zeros(1, 1, size, size)).shape[1]
        trunk.train()
        self.linear = nn.Linear(self.width + extra_dim, class_count)

    def extract_features(self, gray: Tensor) -> Tensor:
        images = (gray.reshape(-1, 1, *gray.shape[-2:]) / 255 - _GRAY_MEAN) / _GRAY_STD
        return self.trunk(images).unflatten(0, gray.shape[:-2])

    def forward(self, gray: Tensor) -> Tensor:
        return self.linear(self.extract_features(gray))


class ObjectModule(nn.Module):
    """The final object-centered module, on max-pooled render features and spherical features."""

    def __init__(self, trunk: nn.Module, size: int, class_count: int, spherical_width: int) -> None:
        super().__init__()
        self.classifier = ImageClassifier(trunk, size, class_count, spherical_width)

    def forward(self, renders: Tensor, spherical_features: Tensor) -> Tensor:
        pooled = self.classifier.extract_features(renders).amax(1)
        return self.classifier.linear(torch.cat([pooled, spherical_features], 1))


class ViewSelection(nn.Module):
    """Two learned weighted averages of per-view logits. Both are initialized to the mean."""

    def __init__(self, view_count: int, width: int) -> None:
        super().__init__()
        self.weighted = nn.Parameter(torch.zeros(view_count))
        self.attention = nn.Parameter(torch.zeros(width))

    def forward(self, features: Tensor, logits: Tensor) -> dict[str, Tensor]:
        return {
            "weighted": (self.weighted.softmax(-1)[..., None] * logits).sum(1),
            "attention": ((features @ self.attention).softmax(-1)[..., None] * logits).sum(1),
        }


def rotate_in_plane(gray: Tensor, angles: Tensor) -> Tensor:
    """Rotate images (batch, size, size) counterclockwise by `angles` in radians.

    All images are scaled down by the same factor, so that no rotation clips the object.
    """
    cosine, sine, zero = angles.cos(), angles.sin(), torch.zeros_like(angles)
    theta = FILL_RATIO * 2**0.5 * torch.stack([cosine, -sine, zero, sine, cosine, zero], 1)
    inverted = 255 - gray[:, None].float()
    grid = functional.affine_grid(theta.view(-1, 2, 3), list(inverted.shape), align_corners=False)
    return 255 - functional.grid_sample(inverted, grid, align_corners=False)[:, 0]


class Recognizer(nn.Module):
    """The modules that `config` enables. Each is seeded separately, independent of the others."""

    is_trained: Tensor

    def __init__(self, config: RecognitionConfig, backbone: Backbone, class_count: int) -> None:
        super().__init__()
        self.config = config
        self.register_buffer("is_trained", torch.tensor(False))
        self.trunks: list[nn.Module] = []
        size = config.image_size

        def build_trunk(branch: str) -> nn.Module:
            seed_torch(config.seed, branch)
            self.trunks.append(backbone.build(0))
            return self.trunks[-1]

        if config.reconstruction == "learned":
            seed_torch(RECONSTRUCTION_SEED, "reconstruction")
            width = config.reconstruction_width
            self.reconstructor = Reconstructor(config.voxels, width, config.solid_above)
        if "spherical" in config.trained_branches:
            seed_torch(config.seed, "spherical")
            architecture = ARCHITECTURES[config.spherical_size]
            self.spherical = SphericalCNN(architecture, config.bandwidth, class_count)
        if "object" in config.trained_branches:
            spherical_width = architecture.channels[-1]
            self.object = ObjectModule(build_trunk("object"), size, class_count, spherical_width)
        if "views" in config.trained_branches:
            self.views = ImageClassifier(build_trunk("views"), size, class_count)
        if config.fits_selection:
            # It is initialized like `views`, so that attention fitted on its features transfers.
            self.partial_views = ImageClassifier(build_trunk("views"), size, class_count)
            self.selection = ViewSelection(len(build_eval_cameras(config)), self.views.width)
        if "image" in config.trained_branches:
            self.image = ImageClassifier(build_trunk("image"), size, class_count)

    def forward(self, inputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Return logits by readout, for a collated batch of `build_branch_inputs` results."""
        logits = {}
        if "spherical" in inputs:
            features = self.spherical.extract_features(inputs["spherical"])
            logits["spherical"] = self.spherical.classifier(features)
        if "object" in inputs:
            logits["object"] = self.object(inputs["object"], features)
        if "views" in inputs:
            features = self.views.extract_features(inputs["views"])
            view_logits = self.views.linear(features)
            logits["nearest"] = view_logits[:, find_nearest_view(build_eval_cameras(self.config))]
            if self.config.fits_selection:
                logits |= self.selection(features, view_logits)
        if "image" in inputs:
            angles = torch.zeros(len(inputs["image"]), device=inputs["image"].device)
            logits["image"] = self.image(rotate_in_plane(inputs["image"], angles))
        return logits


def build_object_cameras(config: RecognitionConfig) -> np.ndarray:
    return build_camera_grid(2 * config.object_bandwidth, 2 * config.object_bandwidth)


def build_eval_cameras(config: RecognitionConfig) -> np.ndarray:
    """Return the cameras from which the `views` branch renders a reconstruction at test time."""
    cameras = build_camera_grid(config.view_rings, config.view_azimuths)
    return cameras if config.fits_selection else cameras[[find_nearest_view(cameras)]]


def list_readouts(config: RecognitionConfig) -> list[str]:
    """Return the trained branches, with `views` replaced by its view selection methods."""
    selections = ["nearest", "weighted", "attention"] if config.fits_selection else ["nearest"]
    readouts = []
    for branch in config.trained_branches:
        readouts += selections if branch == "views" else [branch]
    return readouts


def fuse_probabilities(config: RecognitionConfig, readouts: Mapping[str, np.ndarray]) -> np.ndarray:
    """Average the fused branches' probabilities. A branch abstains with a row of zeros."""
    names = [config.selection if name == "views" else name for name in config.fused_branches]
    total = np.sum([readouts[name] for name in names], 0)
    return total / np.maximum(total.sum(1, keepdims=True), 1)
