"""What every space offers, and how a point is drawn from one."""

import math
import random
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tuner.errors import TunerError, unknown_name
from tuner.gates.padding import check_paddable
from tuner.gates.rules import check_rules
from tuner.kernel.config import Config
from tuner.kernel.tunable import Tunable
from tuner.verdict import Rejection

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
        self._knobs = knobs
        self._rng = rng

    def allowed(self, options: Sequence[Point]) -> list[Point]:
        return [o for o in options if all(value in self._knobs[knob] for knob, value in o.items())]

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

    return sum(between(value, parent[knob]) for knob, value in option.items())


class Space(ABC):
    """`domains` has every value of every knob, and `knobs` those that the workload allows."""

    def __init__(self, tunable: Tunable, restrictions: Mapping[str, Sequence[Any]]) -> None:
        self.tunable = tunable
        self.domains = self._domains()
        self.knobs = dict(self.domains)
        for name, values in restrictions.items():
            self._restrict(name, values)

    @abstractmethod
    def _domains(self) -> dict[str, tuple[Choice, ...]]: ...

    @abstractmethod
    def _decide(self, draw: Draw) -> None:
        """Set every knob."""

    @abstractmethod
    def config(self, point: Point) -> Config: ...

    @abstractmethod
    def locate(self, config: Config) -> Point | None:
        """The point that distributes the work as `config` does, if there is one."""

    def draw(self, rng: random.Random, parent: Point | None = None) -> Point | None:
        """A random legal point, near `parent` if one is given. None if this attempt found none."""
        draw = Draw(self.knobs, rng, parent)
        try:
            self._decide(draw)
            config = self.config(draw.point)
            check_rules(self.tunable.kernel, config, self.tunable.target)
            check_paddable(self.tunable.kernel, config)
        except (DeadEnd, Rejection):
            return None
        return draw.point

    def _restrict(self, name: str, values: Sequence[Any]) -> None:
        """`lane_basis.page` restricts both `qk.lane_basis.page` and `pv.lane_basis.page`."""
        sites = ("", *(f"{site.name}." for site in self.tunable.kernel.sites))
        matches = [site + name for site in sites if site + name in self.knobs]
        if not matches:
            raise unknown_name("knob", name, self.knobs)
        for knob in matches:
            for value in values:
                if isinstance(value, bool) or value not in self.domains[knob]:
                    allowed = ", ".join(map(repr, self.domains[knob]))
                    raise TunerError(f"{knob} cannot be {value!r}; choose from: {allowed}")
            self.knobs[knob] = tuple(value for value in self.knobs[knob] if value in values)
            if not self.knobs[knob]:
                raise TunerError(f"the workload leaves no value for {knob}")
