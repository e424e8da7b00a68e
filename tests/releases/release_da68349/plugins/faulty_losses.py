"""Two losses: one gives a trial the status `failed`, and the other the status `diverged`."""

import itertools

from rotbench.layers import Loss

_CALL_COUNTER = itertools.count()


class RaisingLoss(Loss):
    name, label = "raising", "Raising"

    def forward(self, space, prediction, target):
        if next(_CALL_COUNTER) >= 3:
            raise RuntimeError("loss=raising raises after 3 calls")
        return space.angle(prediction, target)


class NanLoss(Loss):
    name, label = "non-finite", "Non-finite"

    def forward(self, space, prediction, target):
        return space.angle(prediction, target) * float("nan")
