"""Evaluating a dispatch function: its inputs, and the outputs that they must give."""

import math
import re
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tuner.arithmetic import truncate
from tuner.arrays import Array, Box, dtype_named, is_float, whole
from tuner.device.probe import POISON_BYTE, Expectation, Placement, Probe
from tuner.kernel.kernel import SuppliedTensor
from tuner.kernel.read import dispatch_function
from tuner.limits import LARGEST_BINDING
from tuner.reference import inputs, structured
from tuner.reference.movement import MOVEMENT_OPS, resolved, slice_of
from tuner.reference.scalars import evaluate_scalar
from tuner.reference.tensor import Tensor, widened
from tuner.reference.tolerance import precision_of
from tuner.reference.uses import InputUse, input_uses, subspans_behind
from tuner.toolchain import indexing, mlir
from tuner.verdict import unsupported

_STORES = ("iree_tensor_ext.dispatch.tensor.store", "iree_codegen.store_to_buffer")
_LOADS = ("iree_tensor_ext.dispatch.tensor.load", "iree_codegen.load_from_buffer")


@dataclass(frozen=True)
class Scenario:
    """What decides the inputs of one run. All that it leaves open is seeded and random."""

    extent: int  # Of every dynamic dimension.
    constants: tuple[int, ...] | None = None  # As the program passes them, if that is known.
    tensors: tuple[SuppliedTensor, ...] = ()
    offset: float = 0  # Added to every generated float.


@dataclass(frozen=True, eq=False)
class Output:
    placement: Placement
    box: Box  # The part of the binding that the kernel stores to.
    tensor: Tensor


class Evaluation:
    """One run of a function. Outputs are computed when, and as far as, they are asked for."""

    def __init__(self, source: str, scenario: Scenario) -> None:
        self._module = mlir.parse(source)  # An op does not keep its module alive.
        self.function = function = dispatch_function(self._module)
        self.outputs: list[Output] = []
        self._scenario = scenario
        self._values: dict[mlir.Value, Any] = {}
        self._placements: dict[mlir.Value, Placement] = {}
        self._workload: dict[int, int] = {}
        self._whole: dict[Output, Expectation] = {}
        self._filled: set[mlir.Value] = set()
        self._packed: set[mlir.Value] = set()  # Bindings of i4, which are placed as their bytes.
        self._uses = input_uses(function)
        self.negative_offset = inputs.negative_offset(function)

        layout = str(mlir.find(function, "hal.interface.binding.subspan")[0].attributes["layout"])
        constants = re.search(r"constants = (\d+)", layout)
        self._constants = [0] * (int(constants[1]) if constants else 0)
        self._buffers = [np.empty(0, np.uint8) for _ in range(layout.count("pipeline.binding<"))]
        with np.errstate(all="ignore"):
            for op in mlir.body(function):
                self._values.update(zip(op.results, self._evaluate(op), strict=True))
        if not self.outputs:
            raise unsupported("the function stores no result")
        # Inputs that depend on others come last.
        loaded = {s for op in mlir.find(function, *_LOADS) for s in subspans_behind(op.operands[0])}
        for subspan in sorted(self._placements, key=lambda s: self._use(s).indexes is not None):
            if subspan in loaded:
                self._fill(subspan)
        self.inputs = self._probe()

    def input(self, binding: int) -> Array:
        """The tensor that the kernel reads from a binding."""
        return self.placement_of(binding).view(self._buffers[binding])

    def placement_of(self, binding: int) -> Placement:
        """The tensor that a binding is, or its bytes if it holds several or lies at an offset."""
        found = {p for p in self._placements.values() if p.binding == binding}
        is_one = len(found) == 1 and not any(placement.offset for placement in found)
        return found.pop() if is_one else Placement(binding, 0, "i8", self._buffers[binding].shape)

    def reads(self, binding: int) -> bool:
        return any(self._placements[subspan].binding == binding for subspan in self._filled)

    def expect(self, output: Output, part: Box | None = None) -> Expectation:
        """The right values of `output`, or of the part at these positions within its box."""
        if part is None:
            if output not in self._whole:
                self._whole[output] = self.expect(output, whole(tuple(map(len, output.box))))
            return self._whole[output]
        # The stored tensor may lack the unit axes of its destination.
        long_axes = iter(p for p, axis in zip(part, output.box, strict=True) if len(axis) > 1)
        wanted = tuple(next(long_axes) if n > 1 else np.arange(1) for n in output.tensor.shape)
        with np.errstate(all="ignore"):
            values = output.tensor.read(wanted).astype(np.float64).reshape([len(p) for p in part])
        box = tuple(axis[positions] for axis, positions in zip(output.box, part, strict=True))
        precision = precision_of(self.function, output.placement.element_type)
        return Expectation(output.placement, box, values, precision.tolerance(values))

    def _probe(self) -> Probe:
        scenario, written = self._scenario, {output.placement.binding for output in self.outputs}
        workload = tuple(self._workload[ordinal] for ordinal in sorted(self._workload))
        kind = "the supplied" if scenario.tensors else "all-negative" if scenario.offset else ""
        parts = [f"{kind} inputs"] * bool(kind)
        parts += [f"a dynamic extent of {max(workload)}"] if workload else []
        return Probe(
            label=" and ".join(parts) or "random inputs",
            constants=tuple(self._constants),
            workload=workload,
            buffers=tuple(self._buffers),
            writable=tuple(binding in written for binding in range(len(self._buffers))),
            expectations=(),
        )

    def _evaluate(self, op: mlir.Operation) -> list[Any]:
        name, values = op.name, self._values
        if name in MOVEMENT_OPS:
            return [MOVEMENT_OPS[name](op, values)]
        if name.startswith("linalg.") and len(op.regions):  # Named ops have a region too.
            return list(structured.generic(op, values))
        if name in indexing.ATTENTION_OPS:
            return list(structured.attention(op, values))
        if name == "hal.interface.binding.subspan":
            return [self._subspan(op)]
        if name == "hal.interface.constant.load":
            ordinal, known = op.attributes["ordinal"].value, self._scenario.constants
            value = known[ordinal] if known else inputs.constant_for(op, self._scenario.extent)
            self._constants[ordinal] = value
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
        if name == "tensor.extract":
            for subspan in subspans_behind(op.operands[0]):
                self._fill(subspan)
            return [operands[0].at(operands[1:])]
        if any(isinstance(operand, Tensor) for operand in operands) or len(op.results) != 1:
            raise unsupported(f"the reference does not implement {name}")
        result = evaluate_scalar(op, operands)
        return [Tensor.of(result) if mlir.is_shaped(op.result.type) else result]

    def _subspan(self, op: mlir.Operation) -> Tensor:
        offset, sizes = ([self._values[v] for v in group] for group in mlir.operand_groups(op))
        held = _held_type(op.result.type)
        if mlir.element_type(held) == "i1":
            raise unsupported("a binding of i1 has no one layout in memory; store it as i8")
        shape, is_packed = (
            resolved(mlir.shape_of(held), iter(sizes)),
            mlir.element_type(held) == "i4",
        )
        placement = self._placements[op.result] = Placement(
            binding=op.attributes["binding"].value,
            offset=int(offset[0]) if offset else 0,
            element_type="i8" if is_packed else mlir.element_type(held),
            shape=(-(-math.prod(shape) // 2),) if is_packed else shape,
        )
        if is_packed:
            self._packed.add(op.result)
        if placement.end > LARGEST_BINDING:
            raise unsupported(f"binding {placement.binding} is larger than 1 GiB")
        buffer = self._buffers[placement.binding]
        missing = max(0, placement.end - len(buffer))
        self._buffers[placement.binding] = np.pad(buffer, (0, missing), constant_values=POISON_BYTE)

        def compute(box: Box) -> Array:
            stored = placement.view(self._buffers[placement.binding])
            if not is_packed:
                return widened(stored[np.ix_(*box)])
            position = np.ravel_multi_index(np.ix_(*box), shape)
            return truncate(stored[position // 2] >> 4 * (position % 2), dtype_named("i4"))

        return Tensor(shape, compute)

    def _store(self, op: mlir.Operation) -> None:
        placement, box = self._destination(op.operands[1])
        if "static_offsets" in op.attributes:
            box = self._sliced(box, op)
        self.outputs.append(Output(placement, box, self._values[op.operands[0]]))

    def _sliced(self, box: Box, op: mlir.Operation) -> Box:
        return tuple(axis[part] for axis, part in zip(box, slice_of(op, self._values), strict=True))

    def _destination(self, view: mlir.Value) -> tuple[Placement, Box]:
        """The part of a binding that a view stands for."""
        if view in self._packed:
            raise unsupported("the reference does not implement an output of i4")
        if view in self._placements:
            return self._placements[view], whole(self._placements[view].shape)
        op = mlir.producer(view)
        assert op is not None
        placement, box = self._destination(op.operands[0])
        shape, source_shape = self._values[view].shape, self._values[op.operands[0]].shape
        if op.name == "memref.subview" and len(box) == len(source_shape):
            return placement, self._sliced(box, op)
        if shape == source_shape:
            return placement, box
        if math.prod(shape) == math.prod(placement.shape):
            return replace(placement, shape=shape), whole(shape)
        raise unsupported(f"the reference does not implement a store through {op.name}")

    def _use(self, subspan: mlir.Value) -> InputUse:
        return self._uses.get(subspan, InputUse())

    def _fill(self, subspan: mlir.Value) -> None:
        if subspan in self._filled:
            return
        self._filled.add(subspan)
        placement = self._placements[subspan]
        buffer = self._buffers[placement.binding]
        for tensor in self._scenario.tensors:
            if tensor.binding == placement.binding and placement.end <= len(tensor.content):
                given = np.frombuffer(tensor.content, np.uint8)
                placement.view(buffer)[...] = placement.view(given)
                return
        rng = np.random.default_rng(
            [0, self._scenario.extent, list(self._placements).index(subspan)]
        )
        if subspan in self._packed:
            placement.view(buffer)[...] = rng.integers(-128, 128, placement.shape)
        else:
            placement.view(buffer)[...] = self._generate(placement, self._use(subspan), rng)

    def _generate(self, placement: Placement, use: InputUse, rng: np.random.Generator) -> Array:
        shape, dtype = placement.shape, dtype_named(placement.element_type)
        if is_float(dtype):
            return inputs.random_floats(rng, shape, dtype, use.deviation, self._scenario.offset)
        if use.indexes:
            indexed, axis = use.indexes
            table = inputs.scattered_indices(rng, shape, dtype, self._values[indexed].shape[axis])
            return self._padded(table) if use.is_clamped else table
        if use.limits:
            return inputs.lengths(rng, shape, dtype, self._capacity(use.limits, math.prod(shape)))
        return rng.integers(0, 2 if use.is_mask else 8, shape, np.int8).astype(dtype)

    def _capacity(self, mask: mlir.Value, requests: int) -> int:
        return max(1, math.prod(self._values[mask].shape) // requests)

    def _padded(self, table: Array) -> Array:
        """A page table that the kernel clamps gets -1 for the pages past each request's length."""
        for subspan, use in self._uses.items():
            placement = self._placements[subspan]
            if use.limits and table.ndim == 2 and placement.shape == table.shape[:1]:
                page_size = self._capacity(use.limits, len(table)) // table.shape[1]
                lengths = placement.view(self._buffers[placement.binding])
                return np.where(np.arange(table.shape[1]) * page_size < lengths[:, None], table, -1)
        return table


def _held_type(binding_type: mlir.Type) -> mlir.Type:
    """The tensor inside `!iree_tensor_ext.dispatch.tensor<readonly:...>`, or a memref as it is."""
    if mlir.is_shaped(binding_type):
        return binding_type
    return mlir.parse_attribute(str(binding_type).partition(":")[2][:-1]).value
