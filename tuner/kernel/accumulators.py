"""Giving a defined start to reductions that have none.

Hand-written pipeline tests often accumulate into a `tensor.empty`, since they are never run. Their
result is undefined, so nothing could be said about their config.
"""

from iree.compiler import ir

from tuner.kernel.read import dispatch_function
from tuner.toolchain import mlir
from tuner.toolchain.indexing import ATTENTION_OPS


def with_filled_accumulators(source: str) -> str | None:
    """`source` with each empty accumulator filled, or None if it has none."""
    module = mlir.parse(source)
    function = dispatch_function(module)
    empty = [
        (op, at) for op in mlir.body(function) for at in _accumulators(op) if _is_empty(op, at)
    ]
    for op, at in empty:
        tensor = op.operands[at]
        element = mlir.element_type(tensor.type)
        is_maximum = op.name in ATTENTION_OPS and at == len(op.operands) - 2
        lowest = "-65504.0" if element == "f16" else "-3.0e38"
        start = lowest if is_maximum else "0" if element.startswith("i") else "0.0"
        donor = mlir.parse(
            f"func.func @fill(%empty: {tensor.type}) {{"
            f"  %start = arith.constant {start} : {element}"
            f"  %0 = linalg.fill ins(%start : {element}) outs(%empty : {tensor.type})"
            f"      -> {tensor.type}"
            "  return }"
        )
        constant, fill, _ = mlir.body(dispatch_function(donor))
        fill.operands[1] = tensor
        for moved in (constant, fill):
            ir.InsertionPoint(op).insert(moved.detach_from_parent())
        op.operands[at] = fill.result
    return mlir.text_of(function) if empty else None


def _accumulators(op: mlir.Operation) -> list[int]:
    """The positions of the outputs that an op reads."""
    outputs = range(len(op.operands) - len(op.results), len(op.operands))
    if op.name == "iree_linalg_ext.online_attention":
        return list(outputs)
    if op.name.startswith("linalg.") and len(op.regions):
        arguments = op.regions[0].blocks[0].arguments
        return [at for at in outputs if at < len(arguments) and list(arguments[at].uses)]
    return []


def _is_empty(op: mlir.Operation, position: int) -> bool:
    source = mlir.producer(op.operands[position])
    return source is not None and source.name == "tensor.empty"
