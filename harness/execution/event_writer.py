"""Writes the curves of running trials as TensorBoard event files."""

import itertools
import math
import re
import struct
import time
from collections.abc import Sequence

from tensorboardX.proto.event_pb2 import Event
from tensorboardX.record_writer import masked_crc32c

from ...results.store.storage import Storage
from ..training.history import CurvePoint
from ..training.monitor import ProgressUpdate

_MAX_LOSS_POINTS = 500
_MAX_LABEL_LENGTH = 120


class EventWriter:
    """One trial's event file. `SummaryWriter` needs a thread each, and supports fewer URIs."""

    def __init__(self, storage: Storage, label: str, trial_id: str) -> None:
        self._storage, self.label = storage, label
        run = re.sub(r"[^\w=+.,-]", "_", label, flags=re.ASCII)[:_MAX_LABEL_LENGTH].lstrip(".")
        self._name = f"tensorboard/{run}_{trial_id[:8]}/events.out.tfevents.{int(time.time())}.0"
        self._written_count, self._next_loss_step = 0, 0.0
        self._header = [Event(wall_time=time.time(), file_version="brain.Event:2")]

    def add_update(self, update: ProgressUpdate) -> None:
        losses = []
        if update.step >= self._next_loss_step and not math.isnan(update.batch_loss):
            self._next_loss_step = update.step + update.total_steps / _MAX_LOSS_POINTS
            losses = [(update.step, "train", "batch_loss", update.batch_loss)]
        self.add_curves(update.points, update.first_point_index, losses)

    def add_curves(
        self, points: Sequence[CurvePoint], first_index: int, losses: Sequence[CurvePoint] = ()
    ) -> None:
        """Append `points`, which start at `first_index`, except those that are already written."""
        new_points = points[max(0, self._written_count - first_index) :]
        self._written_count = max(self._written_count, first_index + len(points))
        events = []
        for step, group in itertools.groupby([*new_points, *losses], lambda point: point[0]):
            events.append(event := Event(wall_time=time.time(), step=step))
            for _, split, metric, value in group:
                event.summary.value.add(tag=f"{split}/{metric}", simple_value=value)
        if events:
            events, self._header = self._header + events, []
            self._storage.append(self._name, b"".join(map(_encode_tfrecord, events)))


def _encode_tfrecord(event: Event) -> bytes:
    content = event.SerializeToString()
    fields = struct.pack("<Q", len(content)), content
    return b"".join(field + struct.pack("<I", masked_crc32c(field)) for field in fields)
