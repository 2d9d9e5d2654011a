"""A family of configs that share their knobs, and how a point is drawn from one."""

import math
import random
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tuner.kernel.config import Config, OpConfig
from tuner.kernel.tunable import Tunable

Choice = int | str
Point = dict[str, Choice]

_MUTATION_RATE = 0.2  # For each decision of a draw.


class DeadEnd(Exception):
    """The decisions made so far leave no option for the next."""


class Draw:
    """A point in the making. Each decision sees only the options that fit the earlier ones, which
    finds legal configs without listing the space, and repairs a parent around a change."""

    def __init__(
        self, knobs: Mapping[str, Sequence[Choice]], rng: random.Random, parent: Point | None
    ) -> None:
        self.point: dict[str, Any] = {}
        self.parent = parent
        self.knobs = knobs
        self._rng = rng

    def allowed(self, options: Sequence[Point]) -> list[Point]:
        return [o for o in options if all(value in self.knobs[knob] for knob, value in o.items())]

    def chance(self, probability: float) -> bool:
        return self._rng.random() < probability

    def decide(
        self, options: Sequence[Point], weight: Callable[[Any], float] = lambda option: 1.0
    ) -> None:
        """Set some knobs to one of `options`. `weight` says how promising each is."""
        options = self.allowed(options)
        if not options:
            raise DeadEnd
        weights = [weight(option) for option in options]
        if self.parent is not None:
            distances = [_distance(option, self.parent) for option in options]
            if self.chance(_MUTATION_RATE):
                closeness = [0.5**d if d else 1e-9 for d in distances]
            else:
                closeness = [0.02**d if d or 0 not in distances else 1e9 for d in distances]
            weights = [w * c + 1e-300 for w, c in zip(weights, closeness, strict=True)]
        self.point |= self._rng.choices(options, weights)[0]


def _distance(option: Point, parent: Point) -> float:
    def between(a: Choice, b: Choice) -> float:
        if isinstance(a, int) and isinstance(b, int) and a and b:
            return abs(math.log2(a / b))
        return float(a != b)

    return sum(between(value, parent[knob]) for knob, value in option.items() if knob in parent)


class Family(ABC):
    name: str
    weight = 1.0  # How often a fresh draw is from this family, beside the others.

    def __init__(self, tunable: Tunable) -> None:
        self.tunable = tunable

    @abstractmethod
    def domains(self) -> dict[str, tuple[Choice, ...]]:
        """Every value of every knob."""

    @abstractmethod
    def decide(self, draw: Draw) -> None:
        """Set every knob."""

    @abstractmethod
    def ops(self, point: Point) -> dict[str, OpConfig]:
        """The config of each site."""

    @abstractmethod
    def locate(self, config: Config) -> Point:
        """The knobs that come closest to `config`. The caller checks that they match."""


def peak_at(best: float, value: float) -> float:
    """A weight that falls on both sides of `best`."""
    return min(value / best, best / value) ** 1.5
