"""What training and testing give."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, NamedTuple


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
class Evaluation:
    """The returns of some test episodes. It prints as a one-line summary."""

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

    def __str__(self) -> str:
        return self._summary


def evaluation_of(fields: tuple[Any, ...]) -> Evaluation:
    episodes, numbers, *rest, standings, summary = fields
    values: list[Any] = [*numbers, *rest, *standings, summary]
    return Evaluation([Episode(*episode) for episode in episodes], *values)
