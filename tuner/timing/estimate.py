"""A run time guessed from the simulator's counts. `docs/architecture.md` describes the model."""

import math

from tuner.device.executable import Launch
from tuner.simulator.counts import SECTOR_BYTES, Counts, Unit
from tuner.toolchain.target import CardData

_LAUNCH_US = 1.5
_SCHEDULERS = 4  # In a compute unit, each issuing for one subgroup at a time.
_L1_BYTES_PER_CYCLE = 64

# Cycles that an instruction of 32 lanes holds its scheduler, and cycles until its result is ready.
_ISSUE = {
    Unit.ALU: 1,
    Unit.SPECIAL: 4,
    Unit.SHUFFLE: 4,
    Unit.GLOBAL: 4,
    Unit.SHARED: 4,
    Unit.MATRIX: 8,
}
_LATENCY = {
    Unit.ALU: 4,
    Unit.SPECIAL: 20,
    Unit.SHUFFLE: 25,
    Unit.GLOBAL: 600,
    Unit.SHARED: 30,
    Unit.BARRIER: 40,
    Unit.MATRIX: 30,
}


def estimate_us(counts: Counts, bytes_touched: int, launch: Launch, card: CardData) -> float:
    threads, workgroups = math.prod(launch.block), math.prod(launch.grid)
    fit = min(
        card.threads_per_unit // threads,
        card.shared_bytes_per_unit // max(launch.shared_bytes, 1),
    )
    resident = max(1, min(fit, math.ceil(workgroups / card.compute_units)))
    waves = math.ceil(workgroups / (resident * card.compute_units))

    subgroups_per_scheduler = math.ceil(resident * threads / launch.subgroup_size / _SCHEDULERS)
    issue = sum(counts.instructions[unit] * cycles for unit, cycles in _ISSUE.items())
    issue *= subgroups_per_scheduler * launch.subgroup_size / 32
    memory = counts.transactions * SECTOR_BYTES / _L1_BYTES_PER_CYCLE + counts.bank_conflicts
    waiting = sum(counts.chains[unit] * cycles for unit, cycles in _LATENCY.items())

    compute_us = waves * (max(issue, resident * memory) + waiting) / (card.clock_ghz * 1e3)
    return _LAUNCH_US + max(compute_us, bytes_touched / (card.bandwidth_gb_s * 1e3))
