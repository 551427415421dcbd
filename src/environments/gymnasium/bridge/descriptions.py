"""Gymnasium's own spaces as text, which a model keeps so that Python can give it values in their first form."""

import json
from typing import Any

import numpy as np
from gymnasium import spaces

from .sets import Set
from .spaces import MOST_BOUNDS, Actions, Observations


def spaces_json(observations: Observations, actions: Actions) -> dict[str, Any]:
    """The `Spaces` of protocol.rs."""
    descriptions = [json.dumps(describe(own.space), default=str) for own in (observations, actions)]
    return {"observations": observations.written, "actions": actions.written, "descriptions": descriptions}


def describe(space: Any) -> list[Any]:
    if isinstance(space, spaces.Dict):
        return ["Dict", [[key, describe(part)] for key, part in space.spaces.items()]]
    if isinstance(space, spaces.Tuple):
        return ["Tuple", [describe(part) for part in space.spaces]]
    if isinstance(space, Set):
        return ["Sequence", describe(space.feature_space), space.stack, space.most, space.size]
    if isinstance(space, spaces.Box):
        low, high = space.low, space.high
        if low.size and (low.size > MOST_BOUNDS or (low == low.min()).all() and (high == high.max()).all()):
            low, high = low.min(), high.max()
        return ["Box", low.tolist(), high.tolist(), space.shape, str(space.dtype)]
    if isinstance(space, spaces.Discrete):
        return ["Discrete", int(space.n), int(space.start)]
    if isinstance(space, spaces.MultiDiscrete):
        return ["MultiDiscrete", space.nvec.tolist(), space.start.tolist(), str(space.dtype)]
    return ["MultiBinary", np.asarray(space.n).tolist()] if isinstance(space, spaces.MultiBinary) else ["Space"]


def space_of(description: list[Any]) -> Any:
    kind, *fields = description
    if kind == "Dict":
        return spaces.Dict([(key, space_of(part)) for key, part in fields[0]])
    if kind == "Tuple":
        return spaces.Tuple(map(space_of, fields[0]))
    if kind == "Sequence":
        return Set(space_of(fields[0]), fields[1], fields[2])
    if kind == "Box":
        low, high, shape, dtype = fields
        return spaces.Box(np.full(shape, low, dtype), np.full(shape, high, dtype), shape, dtype)
    if kind == "Discrete":
        return spaces.Discrete(fields[0], start=fields[1])
    if kind == "MultiDiscrete":
        return spaces.MultiDiscrete(fields[0], fields[2], start=fields[1])
    return spaces.MultiBinary(*fields) if kind == "MultiBinary" else spaces.Space()
