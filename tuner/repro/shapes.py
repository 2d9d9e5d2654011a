"""Making a kernel's tensors smaller, whatever it came from."""

import re
from dataclasses import replace

from tuner.kernel.tunable import Tunable, make_tunable

_SHAPE = r"\b(?:tensor|memref)<(?:[\d?]+x)+"
# Sizes are also spelt out in slices and reshapes.
_SIZES = re.compile(rf"{_SHAPE}|sizes = \[.*?\]|output_shape \[.*?\]|(?<=\] )\[.*?\](?= \[)")


def extents_of(tunable: Tunable) -> list[int]:
    """The static extents, largest first."""
    shapes = " ".join(re.findall(_SHAPE, tunable.body))
    return sorted({int(extent) for extent in re.findall(r"\d+", shapes)}, reverse=True)


def resized(tunable: Tunable, old: int, new: int) -> Tunable:
    """Every axis of extent `old` gets `new`. Raises `TunerError` if that is no longer valid IR."""

    def change(sizes: re.Match[str]) -> str:
        return re.sub(rf"(?<![\d%_a-wyz]){old}(?!\d)", str(new), sizes[0])

    names = [loop.name for loop in tunable.kernel.root.loops]
    smaller = make_tunable(_SIZES.sub(change, tunable.body), tunable.default, tunable.target, names)
    supplied = replace(tunable.kernel.supplied, tensors=())
    return replace(smaller, kernel=replace(smaller.kernel, supplied=supplied))
