"""Gate 4: execute the kernel on the CPU, and compare it with the reference."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from tuner.arrays import Box
from tuner.device.probe import Probe
from tuner.gates.compilation import LlvmKernel
from tuner.gates.coverage import written_parts
from tuner.kernel.config import Config
from tuner.kernel.kernel import Kernel, Role
from tuner.reference.evaluation import Evaluation, Output, Scenario
from tuner.reference.recent import evaluation_for
from tuner.simulator.counts import Counts
from tuner.simulator.launch import Simulation, simulate
from tuner.simulator.program import decode
from tuner.verdict import Rejection, Verdict, unsupported

# Above this many multiplications, a device's output is checked on some rows and not on all.
_WHOLE_REFERENCE_WORK = 1 << 31
_ROWS_CHECKED = 64
_MOST_DYNAMIC_WORK = 1 << 21


@dataclass(frozen=True)
class Executed:
    """What a right kernel showed."""

    extents: tuple[int, ...]  # The dynamic extents that it was run with, if it has any.
    largest_error: float
    workgroups: tuple[int, int]  # How many were run, of how many. This and the rest, when timed.
    counts: Counts
    bytes_touched: int

    def __str__(self) -> str:
        text = f"within {self.largest_error:.2g} of the reference"
        if self.workgroups[0] < self.workgroups[1]:
            text += " on {} of {} workgroups".format(*self.workgroups)
        if self.extents:
            text += f" with dynamic extents of {', '.join(map(str, self.extents))}"
        return text


def dynamic_extents(kernel: Kernel, config: Config, timed: int) -> list[int]:
    """Extents that reach each way a tiled loop can end, cheapest first, and the one to be timed."""
    if "hal.interface.constant.load" not in kernel.source:
        return [timed]
    root = config.of(kernel.root)
    tiles = [
        tile
        for level in (root.step, root.workgroup or ())
        for loop, tile in zip(kernel.root.loops, level, strict=False)
        if loop.extent is None
    ]
    tile = max([1, *tiles])
    # All dynamic loops take the same extent, so the work grows with its power.
    most = _MOST_DYNAMIC_WORK ** (1 / max(1, [x.extent for x in kernel.root.loops].count(None)))
    extents = [n for n in (1, tile, 2 * tile + (tile + 1) // 2) if n <= most]
    return sorted({*extents, timed})


def _scenario(kernel: Kernel, extent: int, *, timed: bool) -> Scenario:
    constants = dict(kernel.supplied.constants).get(extent)
    return Scenario(extent, constants, kernel.supplied.tensors if timed else ())


def timed_evaluation(kernel: Kernel, extent: int) -> Evaluation:
    return evaluation_for(kernel.source, _scenario(kernel, extent, timed=True))


def probe_for(kernel: Kernel, extent: int) -> Probe:
    """The inputs that a device is timed with, and what it must make of them."""
    evaluation = timed_evaluation(kernel, extent)
    work = math.prod(loop.extent or extent for loop in kernel.root.loops if loop.role is not Role.N)
    rows = _ROWS_CHECKED if work > _WHOLE_REFERENCE_WORK else None
    expectations = [
        evaluation.expect(o, _some_rows(o, rows) if rows else None) for o in evaluation.outputs
    ]
    return replace(evaluation.inputs, expectations=tuple(expectations))


def _some_rows(output: Output, count: int) -> Box:
    """Up to `count` positions spread along each axis but the last, which is taken whole."""
    spread = [np.unique(np.linspace(0, len(axis) - 1, count).astype(int)) for axis in output.box]
    return (*spread[:-1], *(np.arange(len(axis)) for axis in output.box[-1:]))


def try_reference(kernel: Kernel, extent: int) -> None:
    """Raise `unsupported` now if the reference lacks something that this kernel needs."""
    evaluation = timed_evaluation(kernel, extent)
    for output in evaluation.outputs:
        evaluation.expect(output, _some_rows(output, 1))


def _scenarios(kernel: Kernel, config: Config, timed: int) -> Iterator[Scenario]:
    for extent in dynamic_extents(kernel, config, timed):
        yield _scenario(kernel, extent, timed=extent == timed)
    # Where a maximum is taken, padding with zeros shows only if every real value is below zero.
    if offset := timed_evaluation(kernel, timed).negative_offset:
        yield replace(_scenario(kernel, timed, timed=False), offset=offset)


def check_execution(llvm: LlvmKernel, config: Config, timed: int) -> Executed:
    try:
        return _execute(llvm, config, timed)
    except MemoryError:  # Caught here, not by the worker, so that code generation is still tried.
        raise unsupported("executing it takes more memory than a worker is allowed") from None


def _execute(llvm: LlvmKernel, config: Config, timed: int) -> Executed:
    kernel = llvm.kernel
    program = decode(llvm.module, kernel.name)
    extents: list[int] = []
    errors, race, counted = [], None, None
    for scenario in _scenarios(kernel, config, timed):
        evaluation = evaluation_for(kernel.source, scenario)
        inputs, counting = evaluation.inputs, scenario.extent == timed and not counted
        try:
            launch = llvm.launch(inputs.workload)
            run = simulate(program, launch, inputs, llvm.target.arch, counting=counting)
            expected = _expected(evaluation, run)
        except Rejection as fault:
            raise Rejection(fault.verdict, f"with {inputs.label}, {fault.reason}") from None
        errors.append(expected.check(run.buffers))
        extents += [max(inputs.workload)] if inputs.workload else []
        counted = run if counting else counted
        if run.race and not race:  # Go on: a wrong number is the plainer verdict.
            race = f"with {inputs.label}, {run.race}"
    if race:
        raise Rejection(Verdict.RACE, race)
    assert counted is not None and counted.counts is not None
    coverage = len(counted.workgroups), counted.grid_size
    distinct = tuple(dict.fromkeys(extents))
    return Executed(distinct, max(errors), coverage, counted.counts, counted.bytes_touched)


def _expected(evaluation: Evaluation, run: Simulation) -> Probe:
    """Only the part of the reference that the simulated workgroups compute."""
    parts = [(output, part) for output in evaluation.outputs for part in written_parts(output, run)]
    return replace(evaluation.inputs, expectations=tuple(evaluation.expect(*p) for p in parts))
