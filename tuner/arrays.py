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
    "i4": np.dtype(ml_dtypes.int4),  # A byte each here, and two to a byte in memory.
    "i8": np.dtype(np.int8),
    "i16": np.dtype(np.int16),
    "i32": np.dtype(np.int32),
    "i64": np.dtype(np.int64),
    "index": np.dtype(np.int64),
    "f8E4M3FN": np.dtype(ml_dtypes.float8_e4m3fn),
    "f8E4M3FNUZ": np.dtype(ml_dtypes.float8_e4m3fnuz),
    "f8E5M2": np.dtype(ml_dtypes.float8_e5m2),
    "f8E5M2FNUZ": np.dtype(ml_dtypes.float8_e5m2fnuz),
    "f16": np.dtype(np.float16),
    "bf16": np.dtype(ml_dtypes.bfloat16),
    "f32": np.dtype(np.float32),
    "f64": np.dtype(np.float64),
}
NIBBLE = _DTYPES["i4"]


def dtype_named(element_type: str) -> DType:
    """The dtype of an MLIR element type such as `f16`."""
    if element_type not in _DTYPES:
        raise unsupported(f"the element type {element_type} is not implemented")
    return _DTYPES[element_type]


def is_float(dtype: DType) -> bool:
    return "float" in dtype.name  # Those of ml_dtypes do not have kind "f".


def unsigned(values: Array) -> Array:
    """The same bits as unsigned integers. MLIR's integers are signless, and are stored signed."""
    if values.dtype == NIBBLE:
        return values.view(np.uint8) & 15
    return values if values.dtype == np.bool_ else values.view(f"u{values.dtype.itemsize}")


def unpack_nibbles(data: Array) -> Array:
    """Bytes as twice as many `i4` along the last axis, the low half first."""
    return np.stack([data & 15, data >> 4], axis=-1).reshape(*data.shape[:-1], -1).view(NIBBLE)


def pack_nibbles(values: Array) -> Array:
    halves = unsigned(values)
    return halves[..., ::2] | halves[..., 1::2] << 4


def whole(shape: tuple[int, ...]) -> Box:
    return tuple(np.arange(extent) for extent in shape)
