"""An environment's options, as the environment is given them and as a run records them."""

from __future__ import annotations

import ast
from contextlib import suppress
from typing import Any

from .._bridge.digests import value_digest
from .._bridge.factories import OBJECTS, through_json
from .._values import as_toml, assignments

# Those that the library takes itself. An environment is given the others.
OUR_OPTIONS = {
    "max_episode_steps",
    "action_repeat",
    "random_action_chance",
    "action_bounds",
    "rescale_actions",
    "clip_actions",
    "process_per_env",
    "leave_out",
    "max_members",
    "zero_sum",
}
# An object whose text would be longer is recorded by its hash alone.
LONGEST_TEXT = 10_000


class Options:
    """A plain value travels as TOML. Any other is one of the `objects`, and the record has a description of it."""

    def __init__(self, options: dict[str, Any]) -> None:
        self.keywords = {key: value for key, value in options.items() if key not in OUR_OPTIONS}
        self.objects = {key: value for key, value in self.keywords.items() if not is_plain(value)}
        self.texts = assignments({key: value for key, value in options.items() if key not in self.objects})
        described = {key: description_of(value) for key, value in sorted(self.objects.items())}
        for key, value in self.objects.items():
            self.texts.append(f"{key}={nearest_toml(value) or as_toml(described[key])}")
        if described:
            self.texts.append(f"{OBJECTS}={as_toml(described)}")
        self.is_recordable = not any(text.startswith("<") for text in described.values())


def is_plain(value: Any) -> bool:
    """Whether it comes back from TOML as it was, with its type and the order of its keys."""
    if type(value) is list:
        return all(map(is_plain, value))
    if type(value) is dict:
        return (
            all(type(key) is str for key in value)
            and list(value) == sorted(value)
            and all(map(is_plain, value.values()))
        )
    if type(value) is int:
        return abs(value) < 2**63
    return value is None or type(value) in (bool, float, str) and through_json(value) == value


def nearest_toml(value: Any) -> str | None:
    with suppress(TypeError):
        if getattr(value, "nbytes", 0) <= 8 * LONGEST_TEXT and len(text := as_toml(value)) <= LONGEST_TEXT:
            return text
    return None


def description_of(value: Any) -> str:
    """Its `repr` if that gives it back, and otherwise its type and a hash of its contents."""
    digest = value_digest(value)
    with suppress(ValueError, SyntaxError, TypeError):
        if nearest_toml(value) and value_digest(ast.literal_eval(repr(value))) == digest:
            through_json(value)
            return repr(value)
    return f"<{type(value).__name__} {digest}>"
