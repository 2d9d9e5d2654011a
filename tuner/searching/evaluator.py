"""Taking one config through the gates and, if it survives and there is a device, timing it."""

from dataclasses import dataclass, replace
from functools import cached_property

from tuner.device import iree_runtime
from tuner.device.bench import Bench
from tuner.device.executable import Executable
from tuner.device.timings import Timing
from tuner.gates.pipeline import Candidate, Outcome, judge
from tuner.kernel.config import Config
from tuner.kernel.tunable import Tunable
from tuner.timing.launcher import cpu_module, with_module
from tuner.verdict import Verdict
from tuner.workers.pool import Pool


@dataclass(frozen=True)
class Evaluated:
    outcome: Outcome
    timing: Timing | None


class Evaluator:
    """Its methods block, and may be called from many threads."""

    def __init__(self, tunable: Tunable, extent: int, workers: Pool, bench: Bench | None) -> None:
        self.tunable = tunable
        self.workers = workers
        self.bench = bench
        self._extent = extent

    @property
    def slots(self) -> int:
        return self.workers.slots + (self.bench.pool.slots if self.bench else 0)

    def evaluate(self, trial: int, config: Config, known_digests: frozenset[str]) -> Evaluated:
        tunable = self.tunable
        source = tunable.render(config)
        candidate = Candidate(tunable.kernel, config, source, tunable.target, self._extent)
        outcome = judge(self.workers, candidate, known_digests)
        if outcome.verdict is not Verdict.OK or self.bench is None:
            return Evaluated(outcome, None)
        assert outcome.executable
        return Evaluated(outcome, self.bench.survey(trial, self.launchable(outcome.executable)))

    def launchable(self, executable: Executable) -> Executable:
        """`executable` with the VM module that the bench's timer needs, if it needs one."""
        assert self.bench
        card, tunable = self.bench.clock.card, self.tunable
        if card.kind == "cpu":
            return replace(executable, module=self._cpu_module)
        if card.timer != iree_runtime.TIMER:
            return executable
        return self.workers.run(
            with_module, executable, tunable.kernel, tunable.target, self._extent
        )

    @cached_property
    def _cpu_module(self) -> bytes:
        return self.workers.run(cpu_module, self.tunable.kernel, self._extent)
