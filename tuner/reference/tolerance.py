"""How far a right kernel may be from the exact result."""

from dataclasses import dataclass

import numpy as np

from tuner.arrays import Array, dtype_named, is_float
from tuner.toolchain import mlir
from tuner.toolchain.indexing import ATTENTION_OPS

_SHORTEST_ROW = 16  # Fewer elements say too little about a row's scale.


@dataclass(frozen=True)
class Precision:
    relative: float
    ceiling: float  # Absolute, for results up to 1 in RMS; it grows with larger ones.

    def tolerance(self, expected: Array) -> Array:
        """The error allowed in each element.

        It follows the size of the element's row, not a constant: attention over a long context
        averages to nearly zero, and a fixed 0.01 would pass a kernel that writes zeros.
        """
        finite = np.where(np.isfinite(expected), expected, 0.0)
        axis = -1 if finite.ndim and finite.shape[-1] >= _SHORTEST_ROW else None
        rms = np.sqrt(np.mean(finite**2, axis=axis, keepdims=True))
        return np.minimum(self.relative * (rms + np.abs(finite)), self.ceiling * np.maximum(rms, 1))


# Coarsest first. The 16-bit types get eight units in the last place.
PRECISIONS = {
    "f8": Precision(relative=2**-2, ceiling=0.25),
    "bf16": Precision(relative=2**-4, ceiling=0.08),
    "f16": Precision(relative=2**-7, ceiling=0.01),
    "f32": Precision(relative=1e-4, ceiling=5e-4),
    "f64": Precision(relative=1e-10, ceiling=1e-9),
}
EXACT = Precision(relative=0, ceiling=0)


def precision_of(function: mlir.Operation, output_type: str) -> Precision:
    """The precision of the coarsest float type that `function` holds a value in."""
    if not is_float(dtype_named(output_type)):
        return EXACT
    used = {mlir.element_type(result.type) for op in mlir.walk(function) for result in op.results}
    # Reading f8 is exact. It is rounded to by a cast, and by attention for its weights.
    rounded = [op.result for op in mlir.find(function, "arith.truncf")]
    rounded += [op.operands[2] for op in mlir.find(function, *ATTENTION_OPS)]
    used |= {"f8" for value in rounded if mlir.element_type(value.type).startswith("f8")}
    return next((PRECISIONS[name] for name in PRECISIONS if name in used | {output_type}), EXACT)
