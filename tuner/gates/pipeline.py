"""All the gates in order."""

from collections.abc import Container
from dataclasses import dataclass

from tuner.arrays import Array
from tuner.device.executable import Executable
from tuner.device.probe import WrongValues
from tuner.gates.compilation import LlvmKernel
from tuner.gates.lowering import check_distributed, lower
from tuner.gates.padding import check_masked, check_paddable
from tuner.gates.rules import check_rules
from tuner.gates.simulation import Executed, check_execution, timed_evaluation
from tuner.kernel.config import Config
from tuner.kernel.kernel import Kernel
from tuner.toolchain import mlir
from tuner.toolchain.target import Target
from tuner.verdict import Rejection, Verdict
from tuner.workers.pool import Pool


@dataclass(frozen=True)
class Candidate:
    kernel: Kernel
    config: Config
    source: str  # The kernel with the config set.
    target: Target
    extent: int  # Of the dynamic dimensions, when it is timed.


@dataclass(frozen=True)
class Outcome:
    verdict: Verdict
    reason: str
    executable: Executable | None = None  # If it got that far.
    executed: Executed | None = None  # If it is `ok`.
    values: tuple[Array, Array] | None = None  # Expected and actual, if they differ.


def run_gates(candidate: Candidate, known_digests: Container[str] = ()) -> Outcome:
    """Judge a candidate. One that compiles to a binary in `known_digests` is not run again."""
    kernel, config, target = candidate.kernel, candidate.config, candidate.target
    executable = None
    try:
        check_rules(kernel, config, target)
        check_paddable(kernel, config)

        lowered = lower(candidate.source, target)
        distributed = mlir.parse(lowered.distributed)
        check_distributed(distributed)
        check_masked(kernel, config, distributed)

        llvm = LlvmKernel.of(lowered, kernel, config, target)
        launch = llvm.launch(timed_evaluation(kernel, candidate.extent).inputs.workload)
        executable = Executable(launch, llvm.compile(launch))
        if executable.digest in known_digests:
            raise Rejection(Verdict.DUPLICATE, "it compiles to the same binary as an earlier trial")

        executed = check_execution(llvm, config, candidate.extent)
    except Rejection as rejection:
        values = rejection.values if isinstance(rejection, WrongValues) else None
        return Outcome(rejection.verdict, rejection.reason, executable, values=values)
    return Outcome(Verdict.OK, str(executed), executable, executed)


def judge(workers: Pool, candidate: Candidate, known_digests: Container[str] = ()) -> Outcome:
    """`run_gates` in a worker, where a hang or a crash is one more verdict."""
    try:
        return workers.run(run_gates, candidate, known_digests)
    except Rejection as rejection:
        return Outcome(rejection.verdict, rejection.reason)
