"""Proving that a spec applies to a program, and that the kernel it gives is right."""

import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

from tuner.errors import TunerError
from tuner.gates.pipeline import Candidate, run_gates
from tuner.kernel.config import Config, same_distribution
from tuner.kernel.kernel import Kernel
from tuner.kernel.read import dispatch_function, read_dispatch, site_ops
from tuner.program.dispatches import Dispatch, Program, compile_program, dispatches_of
from tuner.program.spec import SpecEntry, render_spec, spec_entry, spec_flag
from tuner.toolchain import mlir
from tuner.toolchain.target import Target
from tuner.verdict import Rejection, Verdict, unsupported


@dataclass(frozen=True)
class Proof:
    entry: SpecEntry
    reason: str


def counterpart(program: Program, kernel: Kernel, target: Target, extent: int) -> Dispatch:
    """The dispatch of `program` that `kernel` is, or that a template's kernel stands for."""
    dispatches = dispatches_of(program, target, extent)
    ours = [loop.extent for loop in kernel.root.loops]

    def is_alike(dispatch: Dispatch) -> bool:
        module = mlir.parse(dispatch.source)
        if kernel.root.name not in site_ops(dispatch_function(module)):
            return False
        theirs = read_dispatch(dispatch.source, any_pipeline=True)[0]
        return [loop.extent for loop in theirs.root.loops] == ours

    named = [dispatch for dispatch in dispatches if dispatch.name == kernel.name]
    for dispatch in named or filter(is_alike, dispatches):
        return dispatch
    raise unsupported("in the whole program, IREE forms no dispatch with this kernel's loops")


def prove(
    program: Program,
    dispatch: Dispatch,
    kernel: Kernel,
    config: Config,
    target: Target,
    extent: int,
) -> Proof:
    """Compile the program with a spec for `config`, read the config back, and run that kernel."""
    entry = spec_entry(dispatch.source, config)
    with tempfile.TemporaryDirectory(prefix="tuner-") as folder:
        spec = Path(folder, "spec.mlir")
        spec.write_text(render_spec([entry]))
        flag = spec_flag(spec, target)
        try:
            dispatches = dispatches_of(program, target, extent, flags=[flag])
            compile_program(program, target, flag, "-o", str(Path(folder, "program.vmfb")))
        except TunerError as error:
            raise Rejection(Verdict.COMPILE_FAILED, str(error)) from None

    applied = next(d for d in dispatches if d.name == dispatch.name)
    theirs, read_back = read_dispatch(applied.source)
    if read_back.ops.keys() != config.ops.keys() or not same_distribution(
        read_back, config, theirs
    ):
        raise unsupported("the spec does not give the dispatch this config")
    supplied = kernel.supplied if dispatch.name == kernel.name else applied.supplied
    outcome = run_gates(
        Candidate(replace(theirs, supplied=supplied), config, applied.source, target, extent)
    )
    if outcome.verdict is not Verdict.OK:
        raise Rejection(outcome.verdict, outcome.reason)
    return Proof(entry, outcome.reason)


def default_is_right(dispatch: Dispatch, target: Target, extent: int) -> bool:
    kernel, config = read_dispatch(dispatch.source, any_pipeline=True)
    kernel = replace(kernel, supplied=dispatch.supplied)
    return (
        run_gates(Candidate(kernel, config, dispatch.source, target, extent)).verdict is Verdict.OK
    )
