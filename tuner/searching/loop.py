"""The ask-and-tell loop."""

import time
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass

import optuna
from optuna.trial import TrialState

from tuner.device.finals import BASELINE
from tuner.device.timings import Clock
from tuner.gates.pipeline import Outcome
from tuner.kernel.config import Config
from tuner.progress import Progress
from tuner.searching.evaluator import Evaluated, Evaluator
from tuner.searching.sampler import LegalSampler, SpaceExhausted
from tuner.space.space import Space
from tuner.study.ranking import trials_of
from tuner.study.records import Record
from tuner.study.results import ranked
from tuner.study.study import Study
from tuner.timing.estimate import estimate_us
from tuner.verdict import Verdict

# Trials under way at once. They are recorded in order, and each is proposed knowing only those
# that are a whole window older, so the trials do not depend on which worker finishes first.
_WINDOW = 16


@dataclass(frozen=True)
class _Running:
    trial: optuna.Trial
    config: Config
    result: Future[Evaluated]


class SearchLoop:
    """`guide` is the clock whose fastest trials the sampler builds on; None is the estimate."""

    def __init__(
        self,
        study: Study,
        space: Space,
        evaluator: Evaluator,
        *,
        guide: Clock | None,
        seed: int,
        progress: Progress,
    ) -> None:
        self._study = study
        self._space = space
        self._evaluator = evaluator
        self._guide = guide
        self._progress = progress
        self._window = max(_WINDOW, 2 * evaluator.slots)
        self._running: deque[_Running] = deque()
        self._sampler = study.candidates.sampler = LegalSampler(space, seed)
        self._sampler.exclude(space.tunable.default)
        self._first_with_digest: dict[str, int] = {}
        for record in study.records:
            self._sampler.exclude(record.config)
            if record.digest:
                self._first_with_digest.setdefault(record.digest, record.id)

    def run(self, trials: int, deadline: float) -> None:
        """Go on until the study has `trials` trials. The baseline is run whatever the deadline."""
        done = len(self._study.records)
        self._progress.begin("Trying configs", max(trials, done), done)
        threads = ThreadPoolExecutor(self._evaluator.slots)
        try:
            while True:
                while self._next_id < trials and len(self._running) < self._window:
                    if self._next_id != BASELINE and time.monotonic() > deadline:
                        trials = 0
                    elif not self._start(threads):
                        self._progress.note(f"The space has no more than {self._next_id} configs.")
                        trials = 0
                if self._study.records and time.monotonic() > deadline:
                    self._withdraw_unstarted()
                if not self._running:
                    return
                self._finish(self._running.popleft())
        finally:
            threads.shutdown(wait=False, cancel_futures=True)

    @property
    def _next_id(self) -> int:
        return len(self._study.records) + len(self._running)

    def _start(self, threads: ThreadPoolExecutor) -> bool:
        id_, study, sampler = self._next_id, self._study, self._sampler
        trial, config = study.candidates.ask(), self._space.tunable.default
        if id_ != BASELINE:
            settled = trials_of(study, self._guide)[: max(0, id_ - self._window + 1)]
            sampler.leaders = [study.points[t.id] for t in ranked(settled) if study.points[t.id]]
            try:
                config = self._space.config(self._suggest(trial))
            except SpaceExhausted:
                study.candidates.tell(trial, state=TrialState.FAIL)
                return False
        elif point := self._space.locate(config):
            sampler.force(point)
            self._suggest(trial)
        known = frozenset(self._first_with_digest)
        result = threads.submit(self._evaluator.evaluate, id_, config, known)
        self._running.append(_Running(trial, config, result))
        return True

    def _suggest(self, trial: optuna.Trial) -> dict[str, int | str]:
        point = dict(trial.relative_params)  # The sampler's, with the knobs of one family.
        for knob in point:
            trial.suggest_categorical(knob, self._space.domains[knob])
        return point

    def _withdraw_unstarted(self) -> None:
        while self._running and self._running[-1].result.cancel():
            self._study.candidates.tell(self._running.pop().trial, state=TrialState.FAIL)

    def _finish(self, running: _Running) -> None:
        evaluated, bench = running.result.result(), self._evaluator.bench
        record = self._record(len(self._study.records), running.config, evaluated.outcome)
        self._study.tell(running.trial, record, evaluated.outcome.executable)
        verdict = record.verdict
        if bench and evaluated.timing and verdict is Verdict.OK:
            self._study.add_timings(bench.clock, [evaluated.timing])
            verdict = evaluated.timing.verdict
        self._progress.advance(verdict)

    def _record(self, id_: int, config: Config, outcome: Outcome) -> Record:
        record = Record(id=id_, config=config, verdict=outcome.verdict, reason=outcome.reason)
        executable, executed = outcome.executable, outcome.executed
        if executable is None:
            return record
        changes: dict[str, object] = {"digest": executable.digest, "launch": executable.launch}
        # The worker could not know of the binaries that were under way beside it.
        first = self._first_with_digest.setdefault(executable.digest, id_)
        if first != id_:
            changes["verdict"] = Verdict.DUPLICATE
            changes["reason"] = f"it compiles to the same binary as trial {first}"
        elif executed:
            card = self._space.tunable.target.data
            changes["bytes_touched"] = executed.bytes_touched
            changes["estimate_us"] = estimate_us(
                executed.counts, executed.bytes_touched, executable.launch, card
            )
        return record.model_copy(update=changes)
