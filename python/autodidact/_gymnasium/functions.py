"""A user's function of an observation, as a policy. evaluation.rs calls it."""

from __future__ import annotations

import inspect
import json
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from .._native import Task
from .._source import Source
from .codec import Codec


class FunctionPolicy:
    def __init__(self, function: Callable[..., Any], source: Source, task: Task) -> None:
        self.function, self.source = function, source
        self.codecs = [Codec.of_task(player) for player in json.loads(task.players())]
        # A game may write over one player's observation as it shows the next, so there the bytes are read back.
        self.takes_original = source.is_in_interpreter and len(self.codecs) == 1
        inner = getattr(function, "func", function)
        self.reset = getattr(getattr(inner, "__self__", inner), "reset", None)
        self.takes_mask = False
        with suppress(TypeError, ValueError):
            self.takes_mask = "action_mask" in inspect.signature(function).parameters

    def __call__(
        self, player: int, is_first: bool, encoded: bytes, mask: list[bool] | None
    ) -> tuple[list[int], list[float]]:
        codec = self.codecs[player]
        if is_first and self.reset:
            self.reset()
        observation = self.source.last_observation() if self.takes_original else codec.observation_of(encoded)
        if self.takes_mask:
            flags = np.ones(codec.actions.flags, bool) if mask is None else np.array(mask)
            return codec.numbers_of(self.function(observation, action_mask=flags))
        return codec.numbers_of(self.function(observation))
