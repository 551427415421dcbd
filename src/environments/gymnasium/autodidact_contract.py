"""What a task's `reset` and `step` must return, and the messages for when they do not."""

from __future__ import annotations

import os
import re
import traceback
from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np

INVALID, UNAVAILABLE, FAILED = b"i", b"u", b"e"
RESULTS = {"reset": ["observation", "info"], "step": ["observation", "reward", "terminated", "truncated", "info"]}
OLD_GYM = "If it was written for the old Gym API, change it so, or wrap it in Shimmy's `GymV21CompatibilityV0`"
NUMBERS = (int, float, np.bool_, np.integer, np.floating)


class Refusal(Exception):
    """A failure that one line explains, with no traceback."""

    def __init__(self, letter: bytes, message: str) -> None:
        super().__init__(" ".join(message.split()))
        self.letter = letter


def check_contract(method: str, result: Any) -> None:
    """Says what is wrong with what `step` or `reset` has returned, if anything is."""
    names = RESULTS[method]
    if not isinstance(result, (tuple, list)) or len(result) != len(names):
        given = f"{len(result)} values" if isinstance(result, (tuple, list)) else f"a {type(result).__name__}"
        raise Refusal(FAILED, wrong_count(method, given))
    for name, value in zip(names[1:], result[1:], strict=True):
        if name == "info" and not isinstance(value, Mapping):
            raise Refusal(FAILED, f"`{method}` returned {value!r:.80} as its `info`, which must be a dictionary")
        if name != "info" and not (
            isinstance(value, NUMBERS)
            or np.ndim(value)
            and np.size(value) == 1
            or np.ndim(value) == 0
            and hasattr(value, "item")
        ):
            needed = "one number; sum several objectives with weights" if name == "reward" else "True or False"
            raise Refusal(FAILED, f"`{method}` returned {value!r:.80} as `{name}`, which must be {needed}")


def wrong_count(method: str, given: str) -> str:
    return f"`{method}` returned {given}, and must return ({', '.join(RESULTS[method])}). {OLD_GYM}"


def explain(method: str, error: Exception) -> None:
    """Gymnasium's wrappers trip over the old API before we see what the task returned."""
    message, frames = str(error), traceback.extract_tb(error.__traceback__)
    if not frames[-1].filename.startswith((os.path.dirname(gymnasium.__file__), "autodidact_")):
        return
    if given := re.fullmatch(rf"not enough values to unpack \(expected {len(RESULTS[method])}, got (\d+)\)", message):
        raise Refusal(FAILED, wrong_count(method, f"{given[1]} values"))
    if re.search(r"reset\(\) got an unexpected keyword argument '(seed|options)'", message):
        raise Refusal(FAILED, f"`reset` must take the keywords `seed` and `options`. {OLD_GYM}")
