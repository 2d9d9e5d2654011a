"""NumPy's view of MLIR's element types."""

from __future__ import annotations

from typing import Any

import ml_dtypes
import numpy as np
import numpy.typing as npt

from tuner.verdict import unsupported

Array = npt.NDArray[Any]
DType = np.dtype[Any]

# A block of a tensor: the indices taken along each axis, in every combination.
Box = tuple[Array, ...]

_DTYPES: dict[str, DType] = {
    "i1": np.dtype(np.bool_),
    "i8": np.dtype(np.int8),
    "i16": np.dtype(np.int16),
    "i32": np.dtype(np.int32),
    "i64": np.dtype(np.int64),
    "index": np.dtype(np.int64),
    "f16": np.dtype(np.float16),
    "bf16": np.dtype(ml_dtypes.bfloat16),
    "f32": np.dtype(np.float32),
    "f64": np.dtype(np.float64),
}


def dtype_named(element_type: str) -> DType:
    """The dtype of an MLIR element type such as `f16`."""
    if element_type not in _DTYPES:
        raise unsupported(f"the element type {element_type} is not implemented")
    return _DTYPES[element_type]


def is_float(dtype: DType) -> bool:
    return dtype.kind not in "biu"  # bfloat16 does not have kind "f".


def unsigned(values: Array) -> Array:
    """The same bits as unsigned integers. MLIR's integers are signless, and are stored signed."""
    return values if values.dtype == np.bool_ else values.view(f"u{values.dtype.itemsize}")


def whole(shape: tuple[int, ...]) -> Box:
    return tuple(np.arange(extent) for extent in shape)
