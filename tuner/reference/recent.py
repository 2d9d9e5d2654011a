"""Candidates of one kernel share their inputs, so a worker evaluates each reference once."""

import gc
import threading

from tuner.reference.evaluation import Evaluation, Scenario

_MOST_KEPT = 8
# What earlier kernels left behind must not take the memory that this one needs.
_ROOM_FOR_OTHER_KERNELS, _ROOM_FOR_THIS_KERNEL = 64 << 20, 1 << 30

_recent: dict[tuple[str, Scenario], Evaluation] = {}  # The last used comes last.
_lock = threading.Lock()


def evaluation_for(source: str, scenario: Scenario) -> Evaluation:
    key = source, scenario
    with _lock:
        if key in _recent:
            _recent[key] = _recent.pop(key)
        else:
            _make_room(source)
            _recent[key] = Evaluation(source, scenario)
        return _recent[key]


def _make_room(source: str) -> None:
    is_large = _bytes_kept() > _ROOM_FOR_OTHER_KERNELS
    for key in list(_recent):
        room = _ROOM_FOR_THIS_KERNEL if key[0] == source else _ROOM_FOR_OTHER_KERNELS
        if len(_recent) >= _MOST_KEPT or _bytes_kept() > room:
            del _recent[key]
    if is_large:
        gc.collect()  # An evaluation and its lazy tensors refer to each other.


def _bytes_kept() -> int:
    return sum(buffer.nbytes for kept in _recent.values() for buffer in kept.inputs.buffers)
