"""Gate 4: execute the kernel on the CPU, and compare it with the reference."""

from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from tuner.device.probe import Probe
from tuner.gates.compilation import LlvmKernel
from tuner.kernel.config import Config
from tuner.kernel.kernel import Kernel
from tuner.kernel.read import dispatch_function
from tuner.reference.evaluation import Evaluation
from tuner.simulator.counts import Counts
from tuner.simulator.launch import Simulation, simulate
from tuner.simulator.program import decode
from tuner.toolchain import mlir
from tuner.verdict import Rejection, Verdict


@dataclass(frozen=True)
class Executed:
    """What a right kernel showed."""

    extents: tuple[int, ...]  # The dynamic extents that it was run with, if it has any.
    largest_error: float
    counts: Counts  # These two at the timed extent.
    bytes_touched: int


def dynamic_extents(kernel: Kernel, config: Config, timed: int) -> list[int]:
    """Extents that reach each way a tiled loop can end, cheapest first, and the one to be timed."""
    root = config.ops[kernel.root.name]
    tiles = [
        tile
        for level in (root.step, root.workgroup or ())
        for loop, tile in zip(kernel.root.loops, level, strict=False)
        if loop.extent is None
    ]
    if "hal.interface.constant.load" not in kernel.source:
        return [timed]
    tile = max([1, *tiles])
    return sorted({1, tile, 2 * tile + (tile + 1) // 2, timed})


@lru_cache(maxsize=16)
def probe_for(kernel: Kernel, extent: int) -> Probe:
    """Candidates of one kernel share their inputs, so a worker evaluates each reference once."""
    module = mlir.parse(kernel.source)
    probe = Evaluation(dispatch_function(module), extent).probe("random inputs")
    if not probe.workload:
        return probe
    return replace(probe, label=f"a dynamic extent of {max(probe.workload)}")


def check_execution(llvm: LlvmKernel, config: Config, timed: int) -> Executed:
    kernel = llvm.kernel
    program = decode(llvm.module, kernel.name)
    extents: list[int] = []
    errors, race, counted = [], None, None
    for extent in dynamic_extents(kernel, config, timed):
        probe = probe_for(kernel, extent)
        launch = llvm.launch(probe.workload)
        try:
            run = simulate(program, launch, probe, llvm.target.arch, counting=extent == timed)
        except Rejection as fault:
            raise Rejection(fault.verdict, f"with {probe.label}, {fault.reason}") from None
        _check_written(probe, run)
        errors.append(probe.check(run.buffers))
        extents += [max(probe.workload)] if probe.workload else []
        counted = run if run.counts else counted
        if run.race and not race:  # Go on: a wrong number is the plainer verdict.
            race = f"with {probe.label}, {run.race}"
    if race:
        raise Rejection(Verdict.RACE, race)
    assert counted is not None and counted.counts is not None
    return Executed(
        tuple(dict.fromkeys(extents)), max(errors), counted.counts, counted.bytes_touched
    )


def _check_written(probe: Probe, run: Simulation) -> None:
    for expected in probe.expectations:
        placement, writers = expected.placement, run.writers[expected.placement.binding]
        assert writers is not None
        by_element = writers[placement.offset : placement.end].reshape(*placement.shape, -1)
        unwritten = ~by_element[np.ix_(*expected.box)].all(axis=-1)
        if unwritten.any():
            raise Rejection(
                Verdict.WRONG_RESULT,
                f"with {probe.label}, {unwritten.sum()} of {unwritten.size} outputs are never "
                f"written, first element {expected.position(int(unwritten.argmax()))} of binding "
                f"{placement.binding}",
            )
