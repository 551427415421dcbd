"""What training and testing give."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

from . import _native

# Columns by their names, as `pandas.DataFrame` takes them.
Table: TypeAlias = dict[str, list[Any]]


class Episode(NamedTuple):
    """The result of a whole episode."""

    total_reward: float
    length: int


@dataclass(frozen=True)
class Progress:
    """How far training has come. Counts are of the whole run, and times of this call of `train`."""

    steps: int
    updates: int
    episodes: int
    recent_return: float | None
    """The mean return of the last hundred episodes."""
    seconds: float
    steps_per_second: float


@dataclass(frozen=True)
class Difference:
    """How much higher a number is for one policy than for another, over the same episodes. It prints as a sentence."""

    column: str
    mean: float
    interval: tuple[float, float] | None
    """The 95% interval of the mean, by Student's t. It allows for the luck of the episodes, and not for that of training."""
    episodes: int
    _summary: str = field(repr=False)

    def __str__(self) -> str:
        return self._summary


@dataclass(frozen=True)
class Evaluation:
    """The results of some test episodes. It prints as a summary.

    >>> left, right = (autodidact.evaluate("CartPole-v1", lambda _, push=push: push, seeds=[1, 2, 3]) for push in (0, 1))
    >>> left.table["seed"], left.table["length"] == left.table["return"]
    ([1, 2, 3], True)
    >>> abs(left.compare(right, "length").mean) < 3
    True
    """

    episodes: list[Episode] = field(repr=False)
    mean: float
    std: float
    min: float
    max: float
    mean_length: float
    success_rate: float | None
    """The share of episodes whose last `info` has `is_success` or `success` set, if the environment reports either."""
    info: dict[str, float]
    """The mean of each number in the last `info` of an episode."""
    cut: bool
    """Whether an episode that would not end cut the test short."""
    limits: dict[str, float]
    """The mean a step of each number that has a limit."""
    keeps_limits: bool
    """Whether every limit was kept, as it is if there are none."""
    wins: int | None
    """In a zero-sum game of two, those of the episodes that the agent won against random play."""
    draws: int | None
    losses: int | None
    _summary: str = field(repr=False)
    _json: str = field(repr=False, compare=False)
    baseline: Evaluation | None = field(default=None, repr=False)
    """The same episodes as `evaluate`'s baseline has played them."""

    @cached_property
    def table(self) -> Table:
        """A row for each episode: `seed`, `return` and `length`, then `info/NAME` for each number of its last `info`, and
        `sum/NAME` for the sum of that number over its steps."""
        seeds, columns = _native.episode_table(self._json)
        return {"seed": seeds, **dict(columns), "length": [episode.length for episode in self.episodes]}

    @property
    def difference(self) -> Difference | None:
        """How much higher the return is than the baseline's, if there is one."""
        return self.compare(self.baseline) if self.baseline and not (self.cut or self.baseline.cut) else None

    def compare(self, baseline: Evaluation, column: str = "return") -> Difference:
        """How much higher a column of `table` is here than in another evaluation of the same seeds."""
        if not isinstance(baseline, Evaluation):
            raise TypeError(f"`compare` takes what `evaluate` gives, not {baseline!r:.80}")
        return Difference(*_native.compare(self._json, baseline._json, column))

    def __str__(self) -> str:
        lines = [self._summary, self.baseline and f"The baseline: {self.baseline}", self.difference]
        return "\n".join(str(line) for line in lines if line)


def evaluation_of(fields: tuple[Any, ...]) -> Evaluation:
    episodes, numbers, *rest, standings, texts = fields
    values: list[Any] = [*numbers, *rest, *standings, *texts]
    return Evaluation([Episode(*episode) for episode in episodes], *values)
