"""Copies of an environment that the user has made."""

from __future__ import annotations

import inspect
from collections.abc import Iterator
from copy import deepcopy
from typing import Any

import numpy as np
from gymnasium.utils import EzPickle

from .._bridge.digests import GENERATORS, SCALARS, value_digest
from .._bridge.wrappers import wrapper_chain

# The attributes, and the keys in tuples of one, that lead from an environment to a value.
Path = tuple[Any, ...]
Changes = dict[Path, Any]
ABSENT = object()
# How many objects of C libraries the comparison goes through. Their properties may lead on without end.
DEEPEST_NATIVE = 3
REMEDY = "give a function that makes one, as training and tests need their own"


def deep_copy(env: Any, memo: dict[int, Any] | None = None) -> Any:
    try:
        return deepcopy(env, memo)
    except Exception as error:
        raise TypeError(f"the environment cannot be copied ({type(error).__name__}: {error}); {REMEDY}") from error


class Copier:
    """Makes copies of an environment. `deepcopy` and `pickle` make one that has `EzPickle` anew from its constructor's arguments,
    as they do MuJoCo's and Box2D's, so what has been changed since is found here and changed in each copy."""

    def __init__(self, env: Any) -> None:
        self.env = env
        self.changes: Changes = {}
        if not any(isinstance(layer, EzPickle) for layer in wrapper_chain(env)):
            return
        fresh = deep_copy(env)
        if changes := changes_of(env, fresh):
            # What differs between two new ones, such as a file's name or a connection's number, belongs to each alone.
            other = deep_copy(env)
            own = [path for path, value in changes_of(other, fresh).items() if isinstance(value, (int, str))]
            other.close()
            self.changes = {path: value for path, value in changes.items() if path not in own}
            kept = deep_copy(
                self.changes,
                {id(mine): theirs for mine, theirs in zip(wrapper_chain(env), wrapper_chain(fresh), strict=False)},
            )
            apply(kept, fresh)
            if lost := [path for path in changes_of(env, fresh) if path not in own]:
                raise lost_change(lost[0])
        fresh.close()

    def __call__(self) -> Any:
        env, changes = deep_copy((self.env, self.changes))
        apply(changes, env)
        return env


def lost_change(path: Path) -> TypeError:
    name = "".join(f"[{step[0]!r}]" if isinstance(step, tuple) else f".{step}" for step in path).lstrip(".")
    return TypeError(f"the environment's `{name}` has changed since it was made, and no copy can have that; {REMEDY}")


def changes_of(env: Any, fresh: Any) -> Changes:
    changes = {}
    for path, value, first in differences(env, fresh, (), {}, 0):
        try:
            deepcopy(value, {id(layer): layer for layer in wrapper_chain(env)})
        except Exception:  # noqa: BLE001 (a class may refuse in any way)
            # What a new one lacks is an episode's or a renderer's, and each copy makes its own.
            if not (first is ABSENT or first is None or isinstance(first, (list, dict)) and not first):
                raise lost_change(path) from None
        else:
            changes[path] = value
    return changes


def differences(own: Any, fresh: Any, path: Path, seen: dict[int, Any], native: int) -> Iterator[tuple[Path, Any, Any]]:
    # MuJoCo's `MjData` is the state of an episode.
    if own is fresh or id(own) in seen or isinstance(own, GENERATORS) or type(own).__name__ == "MjData":
        return
    parts: list[tuple[Any, Any, Any]] = []
    if type(own) is not type(fresh):
        is_same = False
    elif isinstance(own, (*SCALARS, np.ndarray, set, frozenset, type)):
        is_same = value_digest(own) == value_digest(fresh)
    elif inspect.isroutine(own):
        is_same = getattr(own, "__code__", None) is getattr(fresh, "__code__", None)
    elif isinstance(own, tuple):
        is_same = not any(differences(list(own), list(fresh), path, seen, native))
    elif isinstance(own, (list, dict)):
        keys, fresh_keys = (list(one) if isinstance(one, dict) else range(len(one)) for one in (own, fresh))
        if is_same := keys == fresh_keys:
            seen[id(own)], parts = own, [((key,), own[key], fresh[key]) for key in keys]
    else:
        seen[id(own)], is_same, native = own, True, native + is_native(own)
        parts = list(attributes(own, fresh)) if native <= DEEPEST_NATIVE else []
    if not is_same:
        yield path, own, fresh
    for step, mine, theirs in parts:
        yield from differences(mine, theirs, (*path, step), seen, native)


def is_native(value: Any) -> bool:
    """Whether it is an object of pybind11's or of SWIG's, whose values are properties."""
    return not hasattr(value, "__dict__") or hasattr(type(value), "thisown")


def attributes(own: Any, fresh: Any) -> Iterator[tuple[str, Any, Any]]:
    if not is_native(own):
        yield from ((key, value, vars(fresh).get(key, ABSENT)) for key, value in vars(own).items())
        return
    for key, field in inspect.getmembers(type(own), lambda field: isinstance(field, property)):
        try:
            mine, theirs = getattr(own, key), getattr(fresh, key)
        except Exception:  # noqa: BLE001, S112 (what cannot be read has not been set)
            continue
        is_result = not field.fset and isinstance(mine, (*SCALARS, list, tuple))
        # A property that holds another type is a callback, such as Box2D's contact listener, which an episode has set.
        if not (is_result or type(mine) is not type(theirs) or key == "thisown" or key.startswith("_")):
            # A property's list is made anew at each reading, so it can only be set whole.
            yield (key, tuple(mine), tuple(theirs)) if isinstance(mine, list) else (key, mine, theirs)


def apply(changes: Changes, env: Any) -> None:
    def part_of(owner: Any, step: Any) -> Any:
        return owner[step[0]] if isinstance(step, tuple) else getattr(owner, step, None)

    for (*steps, last), value in changes.items():
        owner = env
        for step in steps:
            owner = part_of(owner, step)
        present = part_of(owner, last)
        is_alike = isinstance(value, np.ndarray) and isinstance(present, np.ndarray) and present.flags.writeable
        # An array may be a view of the simulator's own memory.
        if is_alike and (present.shape, present.dtype) == (value.shape, value.dtype):
            present[...] = value
        elif isinstance(last, tuple):
            owner[last[0]] = value
        elif is_native(owner):
            setattr(owner, last, value)
        else:
            vars(owner)[last] = value
