"""One set of inputs with the outputs they must give. Simulator and devices are judged alike."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tuner.arrays import Array, Box, dtype_named
from tuner.verdict import Rejection, Verdict

# All ones is a NaN in every float type, so reading memory that nobody wrote shows in the result.
POISON_BYTE = 0xFF


@dataclass(frozen=True)
class Placement:
    """Where a tensor lies among a kernel's bindings."""

    binding: int
    offset: int
    element_type: str
    shape: tuple[int, ...]

    @property
    def end(self) -> int:
        return self.offset + math.prod(self.shape) * dtype_named(self.element_type).itemsize

    def view(self, buffer: Array) -> Array:
        """The tensor inside its binding's bytes."""
        data = buffer[self.offset : self.end]
        return data.view(dtype_named(self.element_type)).reshape(self.shape)


@dataclass(frozen=True)
class Expectation:
    """The right values for one block of an output, and how far each may be off."""

    placement: Placement
    box: Box
    values: Array
    tolerance: Array

    def pick(self, buffers: Sequence[Array]) -> Array:
        return self.placement.view(buffers[self.placement.binding])[np.ix_(*self.box)]

    def position(self, flat_index: int) -> list[int]:
        within = np.unravel_index(flat_index, self.values.shape)
        return [int(indices[i]) for indices, i in zip(self.box, within, strict=True)]


class WrongValues(Rejection):
    values: tuple[Array, Array] | None = None  # Expected and actual.


@dataclass(frozen=True)
class Probe:
    label: str  # Completes "with ...": for example "random inputs".
    constants: tuple[int, ...]
    workload: tuple[int, ...]  # What the grid is computed from.
    buffers: tuple[Array, ...]  # The bytes of each binding, with outputs poisoned.
    writable: tuple[bool, ...]
    expectations: tuple[Expectation, ...]

    def check(self, buffers: Sequence[Array]) -> float:
        """Return the largest error in `buffers`, or reject them as `wrong_result`."""
        return max(self._check(expected, buffers) for expected in self.expectations)

    def _check(self, expected: Expectation, buffers: Sequence[Array]) -> float:
        with np.errstate(invalid="ignore"):
            actual = expected.pick(buffers).astype(np.float64)
            same = (actual == expected.values) | (np.isnan(actual) & np.isnan(expected.values))
            error = np.where(same, 0.0, np.abs(actual - expected.values))
            error = np.where(np.isnan(error), np.inf, error)
        wrong = error > expected.tolerance
        if wrong.any():
            worst = int(np.argmax(np.where(wrong, error, 0)))
            rejection = WrongValues(
                Verdict.WRONG_RESULT,
                f"with {self.label}, {wrong.sum()} of {wrong.size} outputs are wrong: element "
                f"{expected.position(worst)} of binding {expected.placement.binding} is "
                f"{actual.flat[worst]:.4g}, not {expected.values.flat[worst]:.4g} "
                f"(tolerance {expected.tolerance.flat[worst]:.2g})",
            )
            rejection.values = expected.values, actual
            raise rejection
        return float(error.max())
