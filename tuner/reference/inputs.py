"""Choosing a kernel's push constants and input values."""

import math
import re
from collections.abc import Iterator

import numpy as np

from tuner.arrays import Array, DType, dtype_named
from tuner.reference.tensor import LARGEST_STEP
from tuner.toolchain import indexing, mlir

FLOAT_CONSTANT = 0.125  # For a push constant that is a float, which is usually a scale.

_INTEGER_PLUMBING = (
    "arith.extui",
    "arith.index_cast",
    "arith.index_castui",
    "arith.ori",
    "arith.trunci",
    "util.assume.int",
)


def constant_for(load: mlir.Operation, extent: int) -> int:
    """The value for a `hal.interface.constant.load`: `extent`, if it is a size."""
    uses = list(_uses_through_casts(load.result))
    for user, _ in uses:
        if user.name == "arith.bitcast":
            bits = np.array(FLOAT_CONSTANT).astype(dtype_named(str(user.result.type)))
            return int.from_bytes(bits.tobytes(), "little")
    ends = [(user, position) for user, position in uses if user.name not in _INTEGER_PLUMBING]
    if any(user.name == "arith.shli" for user, _ in ends):
        return 0  # The high half of a 64-bit value.
    is_offset = all(user.name == "hal.interface.binding.subspan" and at == 0 for user, at in ends)
    value = 0 if is_offset else extent
    for user, position in uses:
        if user.name == "util.assume.int":
            value = nearest_allowed(value, str(user.attributes["assumptions"][position][0]))
    return value


def _uses_through_casts(value: mlir.Value) -> Iterator[tuple[mlir.Operation, int]]:
    for use in value.uses:
        user = use.owner.operation
        yield user, use.operand_number
        if user.name in _INTEGER_PLUMBING:
            result = use.operand_number if user.name == "util.assume.int" else 0
            yield from _uses_through_casts(user.results[result])


def nearest_allowed(value: int, assumption: str) -> int:
    """The nearest value that keeps a promise made to the compiler."""
    bounds = {name: int(n) for name, n in re.findall(r"(umin|umax|udiv) = (\d+)", assumption)}
    step = bounds.get("udiv") or 1
    value = math.ceil(max(value, bounds.get("umin", 0)) / step) * step
    return min(value, bounds.get("umax", value) // step * step)


def negative_offset(function: mlir.Operation) -> float:
    """What to add to the inputs to make all negative, if the function reduces by a maximum."""
    generics = [op for op in mlir.find(function, "linalg.generic") if indexing.reduction_loops(op)]
    if not any(mlir.find(op, "arith.maximumf", "arith.maxnumf") for op in generics):
        return 0
    # A softmax forgives a wrong maximum, unless it is so far off that the exponentials vanish.
    return -120 if mlir.find(function, "math.exp", "math.exp2") else -4


def random_floats(
    rng: np.random.Generator, shape: tuple[int, ...], dtype: DType, deviation: float, mean: float
) -> Array:
    values = np.empty(math.prod(shape), dtype)
    for start in range(0, len(values), LARGEST_STEP):
        piece = values[start : start + LARGEST_STEP]
        piece[...] = rng.standard_normal(len(piece), np.float32) * deviation + mean
    return values.reshape(shape)


def scattered_indices(
    rng: np.random.Generator, shape: tuple[int, ...], dtype: DType, bound: int
) -> Array:
    """Indices below `bound` in no order, none repeated until all have been used."""
    count = math.prod(shape)
    bound = min(bound, int(np.iinfo(dtype).max) + 1)
    if count <= bound:
        return rng.choice(bound, count, replace=False).reshape(shape).astype(dtype)
    rounds = rng.permuted(np.tile(np.arange(bound), (math.ceil(count / bound), 1)), axis=1)
    return rounds.ravel()[:count].reshape(shape).astype(dtype)


def lengths(rng: np.random.Generator, shape: tuple[int, ...], dtype: DType, most: int) -> Array:
    """One request that fills its pages, one that is short, and the rest anywhere between."""
    values = rng.integers(1, min(most, int(np.iinfo(dtype).max)), math.prod(shape), endpoint=True)
    if len(values) > 2:
        values[0], values[-1] = max(values.max(), min(most, np.iinfo(dtype).max)), min(most, 3)
    return values.reshape(shape).astype(dtype)
