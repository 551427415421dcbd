"""The checks before training, for what would silently make a task another one."""

import inspect
import random
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

import numpy as np
from gymnasium import spaces

from .contract import InputError, TaskError, as_option
from .digests import value_digest
from .generators import Generators
from .sets import names_left_out
from .spaces import OBSERVED, Actions, leaves, name_of, place_of
from .wrappers import NORMALIZERS, wrapper_chain

# How far the search for generators goes into an environment's attributes, and into each container.
DEEPEST, WIDEST = 3, 256
TRIAL_STEPS = 64


def check_normalizer(name: str | None) -> None:
    if name:
        raise InputError(
            f"Gymnasium's `{name}` learns statistics that no test, checkpoint or exported policy would have; remove it and "
            f"turn on the setting `{NORMALIZERS[name]}`, which is saved with the model, or freeze it with "
            "`update_running_mean = False`"
        )


def left_out(observation_spaces: list[Any], config: dict[str, Any]) -> list[str]:
    """Refuses a part that no network takes, unless it is text or the user has named it. Gives a line for each that is text."""
    named = names_left_out(config)
    parts = {
        path: part for space in observation_spaces for path, part in leaves(space) if not isinstance(part, OBSERVED)
    }

    def is_within(path: tuple[Any, ...], name: str) -> bool:
        return f"{name_of(path)}.".startswith(f"{name}.")

    for name in named:
        if not any(is_within(path, name) for path in parts):
            raise InputError(f"`leave_out` names `{name}`, which is not a part that no network takes")
    unnamed = {path: part for path, part in parts.items() if not any(is_within(path, name) for name in named)}
    reasons = {
        path: f"{place_of('observation', path)} is a {type(part).__name__} space, which no network takes"
        for path, part in unnamed.items()
    }
    needed = [path for path, part in unnamed.items() if not is_text(part)]
    if needed and not config.get("is_recorded"):
        option = as_option(config, "leave_out", [*named, *map(name_of, needed)])
        remedy = f"wrap the environment to give it as a Box, or train without it by {option}"
        raise InputError(f"{reasons[needed[0]]}; {remedy}")
    return list(reasons.values())


def is_text(space: Any) -> bool:
    return isinstance(space, spaces.Text) or getattr(space.dtype, "kind", None) == "U"


def random_action(actions: Actions, flags: Any, generator: np.random.Generator) -> Any:
    """An action that the `flags` of a mask allow, if there are any."""
    choices, values, first = [], [], 0
    for _, part in actions.parts:
        if size := part.get("discrete"):
            legal = np.arange(size) if flags is None else np.flatnonzero(flags[first : first + size])
            if not legal.size:
                raise TaskError("the action mask leaves no legal action")
            choices.append(legal[generator.integers(legal.size)])
            first += size
        else:
            for low, high in zip(part["vector"]["low"], part["vector"]["high"], strict=True):
                low = min(0.0 if high is None else high, 0.0) - 1 if low is None else low
                values.append(generator.uniform(low, max(low, 0.0) + 1 if high is None else high))
    return actions.decode(np.array(choices, np.uint64).tobytes() + np.array(values, np.float32).tobytes())[0]


def state_of(generator: Any) -> Any:
    if isinstance(generator, np.random.Generator):
        return generator.bit_generator.state
    if type(generator) is random.Random:
        return generator.getstate()
    is_torchs = (type(generator).__module__.partition(".")[0], type(generator).__name__) == ("torch", "Generator")
    return generator.get_state() if is_torchs or isinstance(generator, np.random.RandomState) else None


def generator_states(env: Any) -> dict[str, str]:
    """A hash of the state of each generator of random numbers that an environment keeps, by its place there."""
    seen = set(map(id, wrapper_chain(env)))

    def search(value: Any, place: str, depth: int) -> Iterator[tuple[str, str]]:
        if isinstance(value, (dict, list, tuple)):
            parts = islice(value.items() if isinstance(value, dict) else enumerate(value), WIDEST)
            named = [(f"{place}[{key!r}]", part) for key, part in parts]
        else:
            named = [(f"{place}.{key}", part) for key, part in getattr(value, "__dict__", {}).items()]
        for name, part in named:
            if (state := state_of(part)) is not None:
                yield name, value_digest(state)
            elif depth < DEEPEST and id(part) not in seen and not is_skipped(part):
                seen.add(id(part))
                yield from search(part, name, depth + 1)

    return {name: state for layer in wrapper_chain(env) for name, state in search(layer, type(layer).__name__, 0)}


def is_skipped(value: Any) -> bool:
    """Whether the search for generators skips a value. It skips spaces, since each reset seeds them."""
    return isinstance(value, (spaces.Space, type, int, float, str)) or inspect.ismodule(value) or callable(value)


def check_generators(
    env: Any, play: Callable[[int, int], Any], make: Callable[[], Any], global_generators: Generators
) -> None:
    """Refuses a task whose instances all draw the same numbers, whatever their seeds. `play` resets `env` with a seed and takes
    so many steps, and `make` makes another."""

    def after(seed: int, steps: int) -> dict[str, str]:
        play(seed, steps)
        return generator_states(env)

    def at_first() -> dict[str, str]:
        global_generators.seed(0)
        states = generator_states(other := make())
        other.close()
        return states

    def shared() -> list[str]:
        first, second, again = after(1, 0), after(2, 0), after(1, 0)
        if not (names := [name for name in first if not first[name] == again.get(name) != second.get(name)]):
            return []
        first, again = after(1, TRIAL_STEPS), after(1, TRIAL_STEPS)
        if not (names := [name for name in names if first.get(name) != again.get(name)]):
            return []
        one, other = at_first(), at_first()
        return [name for name in names if name in one and one[name] == other.get(name)]

    names: list[str] = []
    # Training meets any failure again, and says in which episode and at which step.
    with suppress(Exception):
        names = shared() if generator_states(env) else []
    if names:
        raise InputError(
            f"its generator `{names[0]}` ignores the seed that `reset` is given, so every parallel environment and the test "
            "would draw the same numbers; seed it in `reset`, or draw from `self.np_random` after "
            "`super().reset(seed=seed)`"
        )
