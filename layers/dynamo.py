"""The drop-in form `head(x)` under torch.compile. It is imported lazily, as it loads Dynamo.

Dynamo silently drops a custom backward within torch.func.grad. `allow_in_graph` keeps it from
inspecting these functions, and AOTAutograd then traces them correctly.
"""

import torch
from torch import Tensor

from .autograd_functions import RaiseOnBackward, TorchDecode
from .formulas import FORMULAS_BY_ID


@torch.compiler.allow_in_graph
def decode_with_torch(x: Tensor, scheduled: Tensor, formulas_id: str) -> Tensor:
    return TorchDecode.apply(x, scheduled, FORMULAS_BY_ID[formulas_id])


@torch.compiler.allow_in_graph
def raise_on_backward(x: Tensor, prediction: Tensor, message: str) -> Tensor:
    return RaiseOnBackward.apply(x, prediction, message, True)
