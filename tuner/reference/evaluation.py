"""Evaluating a dispatch function: its inputs, and the outputs that they must give."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from tuner.arrays import Array, Box, dtype_named, is_float, whole
from tuner.device.probe import POISON_BYTE, Expectation, Placement, Probe
from tuner.reference import inputs, structured
from tuner.reference.movement import MOVEMENT_OPS, resolved, slice_of
from tuner.reference.scalars import evaluate_scalar
from tuner.reference.tensor import Tensor, widened
from tuner.reference.tolerance import precision_of
from tuner.toolchain import indexing, mlir
from tuner.verdict import unsupported

_STORES = ("iree_tensor_ext.dispatch.tensor.store", "iree_codegen.store_to_buffer")
_LOADS = ("iree_tensor_ext.dispatch.tensor.load", "iree_codegen.load_from_buffer")
_VIEWS = ("amdgpu.fat_raw_buffer_cast", "memref.assume_alignment")
_LARGEST_BINDING = 1 << 30


@dataclass(frozen=True)
class Output:
    placement: Placement
    box: Box  # The part of the binding that the kernel stores to.
    tensor: Tensor


class Evaluation:
    """One run of a function, with every dynamic extent set to `extent` and seeded inputs."""

    def __init__(self, function: mlir.Operation, extent: int, seed: int = 0) -> None:
        self.function = function
        self.outputs: list[Output] = []
        self._extent = extent
        self._seed = seed
        self._values: dict[mlir.Value, Any] = {}
        self._placements: dict[mlir.Value, Placement] = {}
        self._workload: dict[int, int] = {}
        self._uses = inputs.input_uses(function)

        layout = str(mlir.find(function, "hal.interface.binding.subspan")[0].attributes["layout"])
        constants = re.search(r"constants = (\d+)", layout)
        self._constants = [0] * (int(constants[1]) if constants else 0)
        self._buffers = [np.empty(0, np.uint8) for _ in range(layout.count("pipeline.binding<"))]
        with np.errstate(all="ignore"):
            for op in mlir.body(function):
                self._values.update(zip(op.results, self._evaluate(op), strict=True))
        if not self.outputs:
            raise unsupported("the function stores no result")
        self._allocate()

    def input(self, binding: int) -> Array:
        """The tensor that the kernel reads from a binding."""
        placement = next(p for p in self._placements.values() if p.binding == binding)
        return placement.view(self._buffers[binding])

    def probe(self, label: str) -> Probe:
        written = {output.placement.binding for output in self.outputs}
        return Probe(
            label=label,
            constants=tuple(self._constants),
            workload=tuple(self._workload[ordinal] for ordinal in sorted(self._workload)),
            buffers=tuple(self._buffers),
            writable=tuple(binding in written for binding in range(len(self._buffers))),
            expectations=tuple(map(self._expectation, self.outputs)),
        )

    def _expectation(self, output: Output) -> Expectation:
        with np.errstate(all="ignore"):
            values = output.tensor.read(whole(output.tensor.shape)).astype(np.float64)
        values = values.reshape([len(indices) for indices in output.box])
        precision = precision_of(self.function, output.placement.element_type)
        return Expectation(output.placement, output.box, values, precision.tolerance(values))

    def _evaluate(self, op: mlir.Operation) -> list[Any]:
        name, values = op.name, self._values
        if name in MOVEMENT_OPS:
            return [MOVEMENT_OPS[name](op, values)]
        if name == "linalg.generic":
            return list(structured.generic(op, values))
        if name in indexing.ATTENTION_OPS:
            return list(structured.attention(op, values))
        if name == "hal.interface.binding.subspan":
            return [self._subspan(op)]
        if name == "hal.interface.constant.load":
            value = inputs.constant_for(op, self._extent)
            self._constants[op.attributes["ordinal"].value] = value
            return [np.array(value).astype(dtype_named(str(op.result.type)))]
        if name in _STORES:
            self._store(op)
            return []

        operands = [values[operand] for operand in op.operands]
        if name == "iree_tensor_ext.dispatch.workload.ordinal":
            self._workload[op.attributes["ordinal"].value] = int(operands[0])
        if name in ("util.assume.int", "func.return"):
            return operands
        if name in ("tensor.dim", "memref.dim"):
            return [np.array(operands[0].shape[operands[1]])]
        if any(isinstance(operand, Tensor) for operand in operands) or len(op.results) != 1:
            raise unsupported(f"the reference does not implement {name}")
        result = evaluate_scalar(op, operands)
        return [Tensor.of(result) if mlir.is_shaped(op.result.type) else result]

    def _subspan(self, op: mlir.Operation) -> Tensor:
        offset, sizes = ([self._values[v] for v in group] for group in mlir.operand_groups(op))
        held = _held_type(op.result.type)
        if mlir.element_type(held) == "i1":
            raise unsupported("a binding of i1 has no one layout in memory; store it as i8")
        placement = self._placements[op.result] = Placement(
            binding=op.attributes["binding"].value,
            offset=int(offset[0]) if offset else 0,
            element_type=mlir.element_type(held),
            shape=resolved(mlir.shape_of(held), iter(sizes)),
        )
        if placement.end > _LARGEST_BINDING:
            raise unsupported(f"binding {placement.binding} is larger than 1 GiB")

        def compute(box: Box) -> Array:
            return widened(placement.view(self._buffers[placement.binding])[np.ix_(*box)])

        return Tensor(placement.shape, compute)

    def _store(self, op: mlir.Operation) -> None:
        placement = self._placements.get(_subspan_of(op.operands[1]))
        if placement is None:
            raise unsupported(f"{op.name} does not store straight to a binding")
        box = whole(placement.shape)
        if "static_offsets" in op.attributes:
            box = tuple(
                axis[part] for axis, part in zip(box, slice_of(op, self._values), strict=True)
            )
        self.outputs.append(Output(placement, box, self._values[op.operands[0]]))

    def _allocate(self) -> None:
        """Poison every binding, then fill the parts that the kernel loads."""
        for binding in range(len(self._buffers)):
            ends = [p.end for p in self._placements.values() if p.binding == binding]
            self._buffers[binding] = np.full(max(ends, default=0), POISON_BYTE, np.uint8)
        loaded = {_subspan_of(op.operands[0]) for op in mlir.find(self.function, *_LOADS)}
        for number, (subspan, placement) in enumerate(self._placements.items()):
            if subspan in loaded:
                rng = np.random.default_rng([self._seed, self._extent, number])
                placement.view(self._buffers[placement.binding])[...] = self._contents(subspan, rng)

    def _contents(self, subspan: mlir.Value, rng: np.random.Generator) -> Array:
        placement, use = self._placements[subspan], self._uses.get(subspan, inputs.InputUse())
        dtype = dtype_named(placement.element_type)
        if use.indexes is None or is_float(dtype):
            return inputs.random_values(rng, placement.shape, dtype, use.deviation)
        indexed, axis = use.indexes
        return inputs.scattered_indices(
            rng, placement.shape, dtype, self._values[indexed].shape[axis]
        )


def _held_type(binding_type: mlir.Type) -> mlir.Type:
    """The tensor inside `!iree_tensor_ext.dispatch.tensor<readonly:...>`, or a memref as it is."""
    if mlir.is_shaped(binding_type):
        return binding_type
    return mlir.parse_attribute(str(binding_type).partition(":")[2][:-1]).value


def _subspan_of(view: mlir.Value) -> mlir.Value:
    op = mlir.producer(view)
    return _subspan_of(op.operands[0]) if op is not None and op.name in _VIEWS else view
