"""Simulating one launch of a kernel."""

import math
from dataclasses import dataclass

import numpy as np

from tuner.arrays import Array
from tuner.device.executable import Launch
from tuner.device.probe import Probe
from tuner.simulator.counts import SECTOR_BYTES, Counts
from tuner.simulator.lanes import Lanes
from tuner.simulator.machine import Machine
from tuner.simulator.memory import Region
from tuner.simulator.program import Program
from tuner.verdict import unsupported

# Enough lanes to hide Python's cost for each op, few enough that their values stay in cache.
_LANES_AT_ONCE = 8192


@dataclass(frozen=True)
class Simulation:
    buffers: list[Array]  # The bytes of each binding afterwards.
    writers: list[Array | None]  # For each byte of an output, 0 if nothing wrote it.
    race: str | None
    counts: Counts | None
    bytes_touched: int  # Of global memory, each sector once. 0 unless counting.


def simulate(
    program: Program, launch: Launch, probe: Probe, arch: str, *, counting: bool = False
) -> Simulation:
    """Run every workgroup on the probe's inputs. A bad access raises `out_of_bounds`."""
    threads = math.prod(launch.block)
    if threads % launch.subgroup_size:
        raise unsupported(f"{threads} threads are not a whole number of subgroups")
    bindings = [
        Region(
            f"binding {number}", "global", len(data), data.copy() if writable else data, writable
        )
        for number, (data, writable) in enumerate(zip(probe.buffers, probe.writable, strict=True))
    ]
    for region in bindings if counting else ():
        region.touched = np.zeros(region.size // SECTOR_BYTES + 1, np.bool_)
    workgroups, batch = range(math.prod(launch.grid)), max(1, _LANES_AT_ONCE // threads)
    race, counts = None, None
    for first in range(0, len(workgroups), batch):
        lanes = Lanes(launch, workgroups[first : first + batch])
        machine = Machine(program, lanes, arch, counting=counting and first == 0)
        machine.run(bindings, probe.constants)
        race, counts = race or machine.memory.race, counts or machine.counts()
    sectors = sum(int(b.touched.sum()) for b in bindings if b.touched is not None)
    buffers, writers = [b.data for b in bindings], [b.writer for b in bindings]
    return Simulation(buffers, writers, race, counts, sectors * SECTOR_BYTES)
