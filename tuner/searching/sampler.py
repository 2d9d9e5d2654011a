"""An Optuna sampler that suggests only legal configs, and none twice."""

import random
from collections.abc import Sequence
from typing import Any

from optuna import Study
from optuna.distributions import BaseDistribution, CategoricalDistribution
from optuna.samplers import BaseSampler
from optuna.trial import FrozenTrial

from tuner.kernel.config import Config
from tuner.space.family import Point
from tuner.space.space import Space

_EXPLORING_TRIALS = 32
_FRESH_SHARE = 0.25  # Of the later ones; the rest are neighbours of a leader.
_LEADERS = 8
_ATTEMPTS = 400


class SpaceExhausted(Exception):
    """No config was found that has not been tried."""


class LegalSampler(BaseSampler):
    """Random legal configs at first, then mostly neighbours of the best so far.

    Optuna's own samplers pick each knob separately, which here is almost never legal. The caller
    sets `leaders`, best first, from whichever clock ranks the study.
    """

    def __init__(self, space: Space, seed: int) -> None:
        self.leaders: Sequence[Point] = ()
        self.distributions: dict[str, BaseDistribution] = {
            knob: CategoricalDistribution(values) for knob, values in space.domains.items()
        }
        self._space = space
        self._seed = seed
        self._tried: set[str] = set()
        self._forced: Point | None = None

    def exclude(self, config: Config) -> None:
        point = self._space.locate(config)  # IREE may spell the same layout another way.
        self._tried.add((self._space.config(point) if point else config).model_dump_json())

    def force(self, point: Point) -> None:
        """Make `point` the next suggestion."""
        self._forced = point

    def infer_relative_search_space(
        self, study: Study, trial: FrozenTrial
    ) -> dict[str, BaseDistribution]:
        return self.distributions

    def sample_relative(
        self, study: Study, trial: FrozenTrial, search_space: dict[str, BaseDistribution]
    ) -> dict[str, Any]:
        if forced := self._forced:
            self._forced = None
            return forced
        # Seeded by position, so that a resumed search goes on as it would have.
        rng = random.Random(f"{self._seed}/{len(self._tried)}")
        explore = len(self._tried) < _EXPLORING_TRIALS or rng.random() < _FRESH_SHARE
        leaders = [] if explore else self.leaders[:_LEADERS]
        for attempt in range(_ATTEMPTS):
            near = leaders and attempt < _ATTEMPTS // 8
            parent = leaders[int(len(leaders) * rng.random() ** 2)] if near else None
            point = self._space.draw(rng, parent)
            if point and (key := self._space.config(point).model_dump_json()) not in self._tried:
                self._tried.add(key)
                return point
        raise SpaceExhausted

    def sample_independent(
        self,
        study: Study,
        trial: FrozenTrial,
        param_name: str,
        param_distribution: BaseDistribution,
    ) -> Any:
        raise ValueError(f"{param_name} is not a knob of the space")
