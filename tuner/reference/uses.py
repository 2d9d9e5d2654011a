"""Working out what each input of a kernel is for, where that limits its values."""

import math
from dataclasses import dataclass

from tuner.reference.inputs import FLOAT_CONSTANT
from tuner.toolchain import indexing, mlir

# Values are centred on zero, so that every key moves the result. With this deviation a result
# stays below 1 in RMS, where the tolerance's ceiling is absolute.
DEVIATION = 0.5
# Scores spread wide enough that a wrong running maximum shows, yet no key is negligible.
SCORE_DEVIATION = 1.25


@dataclass(frozen=True)
class InputUse:
    deviation: float = DEVIATION
    indexes: tuple[mlir.Value, int] | None = None  # A tensor, and the axis that it indexes.
    is_clamped: bool = False  # The kernel raises negative indices to 0 before it follows them.
    limits: mlir.Value | None = None  # A mask that is made by comparing positions with it.
    is_mask: bool = False


def input_uses(function: mlir.Operation) -> dict[mlir.Value, InputUse]:
    """The inputs that need particular values, by the result of their subspan."""
    uses: dict[mlir.Value, InputUse] = {}

    def assign(value: mlir.Value, use: InputUse) -> None:
        uses.update(dict.fromkeys(subspans_behind(value), use))

    for op in mlir.find(function, *indexing.ATTENTION_OPS):
        at = indexing.AttentionOperands.of(op)
        assign(op.operands[at.query], InputUse(deviation=_query_deviation(op)))
        if at.mask is not None:
            assign(op.operands[at.mask], InputUse(is_mask=True))
    for op in mlir.find(function, "linalg.generic"):
        for comparison in mlir.find(op, "arith.cmpi") if mlir.find(op, "linalg.index") else ():
            assign(comparison.result, InputUse(limits=op.results[0]))
    for op in mlir.find(function, "iree_linalg_ext.gather"):
        axis = mlir.integers(op.attributes["dimension_map"])[0]
        source = mlir.producer(op.operands[1])
        is_clamped = source is not None and bool(mlir.find(source, "arith.maxsi"))
        assign(op.operands[1], InputUse(indexes=(op.operands[0], axis), is_clamped=is_clamped))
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
    source, scale = mlir.producer(op.operands[at.scale]), FLOAT_CONSTANT
    if source is not None and source.name == "arith.constant":
        scale = abs(float(mlir.constant_value(source.attributes["value"]))) or scale
    return SCORE_DEVIATION / (DEVIATION * scale * math.sqrt(head_size))
