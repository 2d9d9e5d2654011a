"""What a run did, for the estimate."""

from collections import Counter
from dataclasses import dataclass
from enum import StrEnum

import numpy as np

from tuner.arrays import Array

SECTOR_BYTES = 32
_BANKS = 32
_BANK_BYTES = 4
WIDEST_ACCESS = 16


class Unit(StrEnum):
    """The kind of hardware that an instruction keeps busy."""

    ALU = "alu"
    SPECIAL = "special"  # Division and transcendentals.
    SHUFFLE = "shuffle"
    GLOBAL = "global"
    SHARED = "shared"
    BARRIER = "barrier"
    MATRIX = "matrix"


@dataclass(frozen=True)
class Counts:
    """The work of one workgroup, the first."""

    instructions: dict[Unit, float]  # Issued by an average subgroup.
    chains: dict[Unit, int]  # How many of each run one after another, each needing the last.
    transactions: int  # Sectors of global memory that its subgroups ask for.
    bank_conflicts: int  # Extra passes through shared memory.
    iterations: int  # Of the block that runs most often.


class Traffic:
    """Adds up the memory accesses of the first workgroup."""

    def __init__(self, threads: int, subgroup_size: int) -> None:
        self._threads = threads
        self._subgroup = np.arange(threads, dtype=np.int64) // subgroup_size
        self.totals: Counter[str] = Counter()

    def record(self, scope: str, offsets: Array, live: Array | None, size: int) -> None:
        offsets = offsets[:, : self._threads]
        chosen = np.ones(offsets.shape, np.bool_) if live is None else live[:, : self._threads]
        # One request is one subgroup's share of one machine instruction.
        instruction = np.arange(len(offsets))[:, None] * size // WIDEST_ACCESS
        request = (instruction * self._threads + self._subgroup)[chosen]
        if scope == "global":
            sectors = np.unique(request << 32 | offsets[chosen] // SECTOR_BYTES)
            self.totals["transactions"] += len(sectors)
        elif scope == "shared" and len(request):
            words = np.unique(request << 32 | offsets[chosen] // _BANK_BYTES)
            _, row = np.unique(words >> 32, return_inverse=True)
            per_bank = np.bincount(row * _BANKS + words % _BANKS, minlength=(row[-1] + 1) * _BANKS)
            per_bank = per_bank.reshape(-1, _BANKS)
            needed = -(-per_bank.sum(axis=1) // _BANKS)
            self.totals["bank_conflicts"] += int((per_bank.max(axis=1) - needed).sum())
