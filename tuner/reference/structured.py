"""Ops that are loop nests: those of `linalg`, and attention."""

import math
from collections import ChainMap
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tuner.arrays import Array, Box, unsigned
from tuner.reference.scalars import evaluate_scalar
from tuner.reference.tensor import Tensor, in_pieces, shape_of
from tuner.toolchain import indexing, mlir
from tuner.verdict import unsupported

Values = Mapping[mlir.Value, Any]

_LOG2_E = math.log2(math.e)  # IREE keeps attention's running maximum in base 2.

_REDUCERS: dict[str, np.ufunc] = {
    "arith.addf": np.add,
    "arith.addi": np.add,
    "arith.andi": np.bitwise_and,
    "arith.maximumf": np.maximum,
    "arith.maxnumf": np.fmax,
    "arith.maxsi": np.maximum,
    "arith.maxui": np.maximum,
    "arith.minimumf": np.minimum,
    "arith.minnumf": np.fmin,
    "arith.minsi": np.minimum,
    "arith.minui": np.minimum,
    "arith.mulf": np.multiply,
    "arith.muli": np.multiply,
    "arith.ori": np.bitwise_or,
    "arith.xori": np.bitwise_xor,
}


class _Nest:
    """The iteration space of an op. Arrays in it have one axis for each loop, so they broadcast."""

    def __init__(self, op: mlir.Operation, values: Values) -> None:
        self.op = op
        self.values = values
        self.operands = [values[operand] for operand in op.operands]
        self.maps = indexing.indexing_maps(op)
        extents = indexing.loop_extents(op, [operand.shape for operand in self.operands])
        if None in extents:
            raise unsupported(f"a loop of {op.name} indexes no operand directly")
        self.extents = [extent or 0 for extent in extents]

    def loops(self, operand: int) -> list[int]:
        loops = indexing.loops_of(self.maps[operand])
        if None in loops:
            raise unsupported(f"{self.op.name} has the indexing map {self.maps[operand]}")
        return [loop or 0 for loop in loops]

    def iterations(self, output: int, box: Box) -> Box:
        """The iterations that make `box` of an output."""
        chosen = dict(zip(self.loops(output), box, strict=True))
        return tuple(chosen.get(loop, np.arange(size)) for loop, size in enumerate(self.extents))

    def read(self, operand: int, iterations: Box) -> Array:
        value, affine_map = self.operands[operand], self.maps[operand]
        if not isinstance(value, Tensor):
            return value
        loops = indexing.loops_of(affine_map)
        if None in loops or len(set(loops)) < len(loops):
            grid = np.ix_(*iterations)
            return value.at([indexing.evaluate(expr, grid) for expr in affine_map.results])
        own = self.loops(operand)
        block = value.read(tuple(iterations[loop] for loop in own)).transpose(np.argsort(own))
        return np.expand_dims(block, [loop for loop in range(len(iterations)) if loop not in own])

    def as_output(self, array: Array, output: int) -> Array:
        """Drop the reduced axes, and order the rest as the output does."""
        own = self.loops(output)
        array = np.reshape(array, np.shape(array) or (1,) * len(self.extents))
        kept = array[tuple(slice(None) if loop in own else 0 for loop in range(array.ndim))]
        return kept.transpose([sorted(own).index(loop) for loop in own])

    def region_value(self, wanted: mlir.Value, known: dict[Any, Any], iterations: Box) -> Array:
        """Evaluate the ops of the region that `wanted` needs. `known` holds the block arguments."""
        scope = ChainMap(known, dict(self.values))
        arguments = list(self.op.regions[0].blocks[0].arguments)

        def value_of(value: mlir.Value) -> Any:
            if value not in scope:
                op = mlir.producer(value)
                if op is None:
                    scope[value] = self.read(arguments.index(value), iterations)
                elif op.name in ("linalg.index", "iree_linalg_ext.index"):
                    scope[value] = np.ix_(*iterations)[op.attributes["dim"].value]
                elif op.name == "tensor.extract":
                    source, *indices = map(value_of, op.operands)
                    scope[value] = source.at(indices)
                else:
                    scope[value] = evaluate_scalar(op, [value_of(x) for x in op.operands])
            return scope[value]

        return value_of(wanted)


def generic(op: mlir.Operation, values: Values) -> list[Tensor]:
    nest = _Nest(op, values)
    first_output = len(op.operands) - len(op.results)
    return [_generic_result(nest, first_output + i, i) for i in range(len(op.results))]


def _generic_result(nest: _Nest, output: int, result: int) -> Tensor:
    yielded = mlir.body(nest.op)[-1].operands[result]
    reduced = tuple(loop for loop in range(len(nest.extents)) if loop not in nest.loops(output))

    def compute(box: Box) -> Array:
        iterations = nest.iterations(output, box)
        if not reduced:
            return nest.as_output(nest.region_value(yielded, {}, iterations), output)
        reducer, term = _reduction(nest.op, yielded, output)
        terms = np.broadcast_to(nest.region_value(term, {}, iterations), shape_of(iterations))
        start = nest.read(output, iterations)
        read_as = unsigned if yielded.owner.name.endswith("ui") else np.asarray
        terms = read_as(terms)
        total = reducer.reduce(terms, axis=reduced, keepdims=True, dtype=terms.dtype)
        return nest.as_output(reducer(total, read_as(start)).view(start.dtype), output)

    cost = math.prod(nest.extents[loop] for loop in reduced)
    shape = nest.operands[output].shape
    return Tensor(shape, lambda box: in_pieces(compute, box, range(len(shape)), cost))


def _reduction(op: mlir.Operation, yielded: mlir.Value, output: int) -> tuple[np.ufunc, mlir.Value]:
    """Split `accumulator (+) term` into the operation and the term."""
    accumulator = op.regions[0].blocks[0].arguments[output]
    combiner = mlir.producer(yielded)
    if combiner is not None and combiner.name in _REDUCERS and len(list(accumulator.uses)) == 1:
        terms = [operand for operand in combiner.operands if operand != accumulator]
        if len(terms) == 1:
            return _REDUCERS[combiner.name], terms[0]
    raise unsupported("the reference implements only reductions by sum, product, min or max")


def attention(op: mlir.Operation, values: Values) -> list[Tensor]:
    """`attention` gives the weighted mean; `online_attention` its numerator, maximum and sum."""
    nest, at = _Nest(op, values), indexing.AttentionOperands.of(op)
    query, key, value, output = map(nest.loops, (at.query, at.key, at.value, at.output))
    k1 = [loop for loop in query if loop not in output]
    k2 = tuple(loop for loop in value if loop not in output)
    n = [loop for loop in output if loop not in query and loop not in key]
    online = len(op.results) == 3
    unit = _region_unit(op)

    def scores(iterations: Box) -> Array:
        result = _contract(nest.read(at.query, iterations), nest.read(at.key, iterations), k1)
        scale = nest.read(at.scale, iterations) * unit
        known = {op.regions[0].blocks[0].arguments[0]: result * scale}
        result = nest.region_value(mlir.body(op)[-1].operands[0], known, iterations) / unit
        if at.mask is None:
            return result
        mask = nest.read(at.mask, iterations)
        return result + (mask if mask.dtype == np.float64 else np.where(mask & 1, 0, -np.inf))

    def compute(result: int, box: Box) -> Array:
        iterations = nest.iterations(at.output + result, box)
        logits = scores(iterations)
        start = nest.read(at.output + 1, iterations) / _LOG2_E if online else np.finfo("f4").min
        peak = np.maximum(logits.max(k2, keepdims=True), start)
        weights, carried = np.exp(logits - peak), np.exp(start - peak)
        total = weights.sum(k2, keepdims=True)
        if result == 0:
            answer = _contract(weights, nest.read(at.value, iterations), k2)
        else:
            answer = peak * _LOG2_E if result == 1 else total
        if not online:
            answer = np.where(total == 0, 0, answer / total)
        elif result != 1:
            answer = answer + carried * nest.read(at.output + result, iterations)
        return nest.as_output(answer, at.output + result)

    def tensor(result: int) -> Tensor:
        loops = nest.loops(at.output + result)
        rows = [axis for axis, loop in enumerate(loops) if loop not in n]
        cost = math.prod(nest.extents[loop] for loop in k2)
        return Tensor(
            nest.operands[at.output + result].shape,
            lambda box: in_pieces(lambda piece: compute(result, piece), box, rows, cost),
        )

    return [tensor(result) for result in range(len(op.results))]


def _region_unit(op: mlir.Operation) -> float:
    """What the scores are multiplied by when the op's region sees them.

    That is 1, unless the op states `use_exp2 = true`. IREE 3.13 and 3.14 multiply by log2(e)
    whatever it states, so they get an ordinary soft cap wrong.
    """
    config = mlir.attribute(op, "decomposition_config")
    use_exp2 = None if config is None else mlir.entries(config).get("use_exp2")
    return _LOG2_E if use_exp2 is not None and use_exp2.value else 1.0


def _contract(left: Array, right: Array, over: Sequence[int]) -> Array:
    """`(left * right).sum(over, keepdims=True)`, without the product in memory."""
    shape = [max(a, b) for a, b in zip(left.shape, right.shape, strict=True)]
    operands: list[Any] = []
    for array in (left, right):
        operands += [array.squeeze(), [axis for axis, size in enumerate(array.shape) if size > 1]]
    kept = [axis for axis, size in enumerate(shape) if size > 1 and axis not in over]
    result = np.einsum(*operands, kept, optimize=True)
    return result.reshape([1 if axis in over else size for axis, size in enumerate(shape)])
