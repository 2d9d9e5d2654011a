"""Choosing a kernel's push constants and input values from the way it uses them."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from tuner.arrays import Array, DType, dtype_named, is_float
from tuner.toolchain import indexing, mlir

# Values are centred on zero, so that every key moves the result. With this deviation a result
# stays below 1 in RMS, where the tolerance's ceiling is absolute.
DEVIATION = 0.5
# Scores spread wide enough that a wrong running maximum shows, yet no key is negligible.
SCORE_DEVIATION = 1.25
_FLOAT_CONSTANT = 0.125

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
            bits = np.array(_FLOAT_CONSTANT).astype(dtype_named(str(user.result.type)))
            return int.from_bytes(bits.tobytes(), "little")
    ends = [(user, position) for user, position in uses if user.name not in _INTEGER_PLUMBING]
    if any(user.name == "arith.shli" for user, _ in ends):
        return 0  # The high half of a 64-bit value.
    is_offset = all(user.name == "hal.interface.binding.subspan" and at == 0 for user, at in ends)
    value = 0 if is_offset else extent
    for user, position in uses:
        if user.name == "util.assume.int":
            value = _within(value, str(user.attributes["assumptions"][position][0]))
    return value


def _uses_through_casts(value: mlir.Value) -> Iterator[tuple[mlir.Operation, int]]:
    for use in value.uses:
        user = use.owner.operation
        yield user, use.operand_number
        if user.name in _INTEGER_PLUMBING:
            result = use.operand_number if user.name == "util.assume.int" else 0
            yield from _uses_through_casts(user.results[result])


def _within(value: int, assumption: str) -> int:
    """The nearest value that keeps a promise made to the compiler."""
    bounds = {name: int(n) for name, n in re.findall(r"(umin|umax|udiv) = (\d+)", assumption)}
    step = bounds.get("udiv") or 1
    value = math.ceil(max(value, bounds.get("umin", 0)) / step) * step
    return min(value, bounds.get("umax", value) // step * step)


@dataclass(frozen=True)
class InputUse:
    """What an input is for, where that limits its values."""

    deviation: float = DEVIATION
    indexes: tuple[mlir.Value, int] | None = None  # A tensor, and the axis that it indexes.


def input_uses(function: mlir.Operation) -> dict[mlir.Value, InputUse]:
    """The inputs that need particular values, by the result of their subspan."""
    uses: dict[mlir.Value, InputUse] = {}

    def assign(value: mlir.Value, use: InputUse) -> None:
        uses.update(dict.fromkeys(subspans_behind(value), use))

    for op in mlir.find(function, *indexing.ATTENTION_OPS):
        assign(op.operands[0], InputUse(deviation=_query_deviation(op)))
    for op in mlir.find(function, "iree_linalg_ext.gather"):
        axis = mlir.integers(op.attributes["dimension_map"])[0]
        assign(op.operands[1], InputUse(indexes=(op.operands[0], axis)))
    for op in mlir.find(function, "tensor.extract"):
        for axis, index in enumerate(list(op.operands)[1:]):
            assign(index, InputUse(indexes=(op.operands[0], axis)))
    return uses


def subspans_behind(value: mlir.Value) -> list[mlir.Value]:
    """The bindings whose elements flow into `value`."""
    op = mlir.producer(value)
    if op is None:
        parent = value.owner.owner.operation
        is_operand = parent.name == "linalg.generic"
        return subspans_behind(parent.operands[value.arg_number]) if is_operand else []
    if op.name == "hal.interface.binding.subspan":
        return [value]
    if op.name in ("tensor.dim", "tensor.empty"):
        return []
    return [subspan for operand in op.operands for subspan in subspans_behind(operand)]


def _query_deviation(op: mlir.Operation) -> float:
    at, maps = indexing.AttentionOperands.of(op), indexing.indexing_maps(op)
    extents = indexing.loop_extents(op, [mlir.shape_of(operand.type) for operand in op.operands])
    k1 = set(indexing.loops_of(maps[at.query])) - set(indexing.loops_of(maps[at.output]))
    head_size = math.prod(extents[loop] or 1 for loop in k1 if loop is not None)
    source, scale = mlir.producer(op.operands[at.scale]), _FLOAT_CONSTANT
    if source is not None and source.name == "arith.constant":
        scale = abs(float(mlir.constant_value(source.attributes["value"]))) or scale
    return SCORE_DEVIATION / (DEVIATION * scale * math.sqrt(head_size))


def random_floats(
    rng: np.random.Generator, shape: tuple[int, ...], dtype: DType, deviation: float
) -> Array:
    return (rng.standard_normal(shape, np.float32) * np.float32(deviation)).astype(dtype)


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


def random_values(
    rng: np.random.Generator, shape: tuple[int, ...], dtype: DType, deviation: float
) -> Array:
    """Values for an input that indexes nothing."""
    if is_float(dtype):
        return random_floats(rng, shape, dtype, deviation)
    return rng.integers(0, 8, shape, np.int8).astype(dtype)
