"""Which outputs a simulation should have written, and whether it did."""

import math

import numpy as np

from tuner.arrays import Array, Box
from tuner.reference.evaluation import Output
from tuner.simulator.launch import Simulation
from tuner.verdict import Rejection, Verdict


def written_parts(output: Output, run: Simulation) -> list[Box | None]:
    """The parts of `output` to compare with the reference, where None is all of it."""
    placement, by_byte = output.placement, run.writers[output.placement.binding]
    assert by_byte is not None
    by_element = by_byte[placement.offset : placement.end].reshape(*placement.shape, -1)
    writers = np.asarray(by_element.min(axis=-1)[np.ix_(*output.box)])
    if not run.is_sample or not writers.ndim:
        _require(writers != 0, output)
        return [None]

    # The grid's order is the compiler's own, so each workgroup's tile is found from its stores.
    positions = np.nonzero(writers)
    owners = writers[positions]
    tiles = [tuple(np.unique(axis[owners == w]) for axis in positions) for w in np.unique(owners)]
    largest = max((math.prod(map(len, tile)) for tile in tiles), default=0)
    repeats = largest * run.grid_size // writers.size  # Above 1 if workgroups share a tile.
    holes = any(not writers[np.ix_(*tile)].all() for tile in tiles)
    idle = repeats == 1 and len(tiles) < len(run.workgroups)
    if not repeats or holes or idle or not (writers.flat[0] and writers.flat[-1]):
        raise Rejection(
            Verdict.WRONG_RESULT,
            f"some outputs are never written: {len(run.workgroups)} of {run.grid_size} workgroups "
            f"store {len(owners)} of the {writers.size} elements of binding {placement.binding}, "
            "which is not a whole tile each",
        )
    return list(tiles)


def _require(written: Array, output: Output) -> None:
    if not written.all():
        first = [int(axis[i]) for axis, i in zip(output.box, np.argwhere(~written)[0], strict=True)]
        raise Rejection(
            Verdict.WRONG_RESULT,
            f"{(~written).sum()} of {written.size} outputs are never written, first element "
            f"{first} of binding {output.placement.binding}",
        )
