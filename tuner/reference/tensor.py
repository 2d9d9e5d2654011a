"""Tensors that compute only the elements that are asked for."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from tuner.arrays import Array, Box, is_float
from tuner.verdict import unsupported

# About 32 MiB of float64: the most that one step of the reference holds at a time.
LARGEST_STEP = 1 << 22


class Tensor:
    def __init__(self, shape: Sequence[int], compute: Callable[[Box], Array]) -> None:
        self.shape = tuple(shape)
        self._compute = compute

    @classmethod
    def of(cls, array: Array) -> "Tensor":
        return cls(array.shape, lambda box: widened(array[np.ix_(*box)]))

    def read(self, box: Box) -> Array:
        return np.broadcast_to(self._compute(box), shape_of(box))

    def at(self, indices: Sequence[Array]) -> Array:
        """Like `array[i, j, ...]`, with index arrays that broadcast together."""
        box, positions = [], []
        for index, extent in zip(indices, self.shape, strict=True):
            distinct, position = np.unique(index, return_inverse=True)
            if distinct.size and not 0 <= distinct[0] <= distinct[-1] < extent:
                stray = distinct[0] if distinct[0] < 0 else distinct[-1]
                raise unsupported(f"the inputs make the program read index {stray} of {extent}")
            box.append(distinct)
            positions.append(position.reshape(np.shape(index)))
        return self.read(tuple(box))[tuple(positions)]


def widened(values: Array) -> Array:
    """Floats as float64. Integers keep their width, since they may wrap."""
    values = np.asarray(values)
    return values.astype(np.float64) if is_float(values.dtype) else values


def shape_of(box: Box) -> tuple[int, ...]:
    return tuple(len(indices) for indices in box)


def in_pieces(
    compute: Callable[[Box], Array], box: Box, axes: Sequence[int], cost_per_element: int
) -> Array:
    """`compute(box)`, halving the box along `axes` until each piece is small enough."""
    axis = max(axes, key=lambda axis: len(box[axis]), default=None)
    cost = cost_per_element * math.prod(len(box[axis]) for axis in axes)
    if axis is None or len(box[axis]) == 1 or cost <= LARGEST_STEP:
        return np.broadcast_to(compute(box), shape_of(box))
    halves = [(*box[:axis], half, *box[axis + 1 :]) for half in np.array_split(box[axis], 2)]
    return np.concatenate(
        [in_pieces(compute, half, axes, cost_per_element) for half in halves], axis
    )
