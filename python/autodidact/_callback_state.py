"""A callback's state as JSON, from which the same values come back. Reading it runs no code, as reading a pickle would."""

from __future__ import annotations

import base64
import io
import json
from collections import Counter, OrderedDict, deque
from collections.abc import Callable
from typing import Any

import numpy as np

# The one key of an object that stands for a value which JSON lacks.
TAG = "__autodidact__"


def array_to_text(array: Any) -> str:
    file = io.BytesIO()
    np.save(file, array, allow_pickle=False)
    return base64.b64encode(file.getvalue()).decode()


def array_from_text(text: str) -> Any:
    return np.load(io.BytesIO(base64.b64decode(text)), allow_pickle=False)


def pairs(mapping: Any) -> list[list[Any]]:
    return [list(pair) for pair in mapping.items()]


# For each type, what makes it into plainer values, and what makes it from those.
CODECS: dict[type, tuple[Callable[[Any], Any], Callable[[Any], Any]]] = {
    dict: (pairs, dict),
    OrderedDict: (pairs, OrderedDict),
    Counter: (pairs, lambda counts: Counter(dict(counts))),
    tuple: (list, tuple),
    set: (list, set),
    frozenset: (list, frozenset),
    deque: (lambda queue: [list(queue), queue.maxlen], lambda parts: deque(*parts)),
    bytes: (bytes.hex, bytes.fromhex),
    np.ndarray: (array_to_text, array_from_text),
    np.generic: (array_to_text, lambda text: array_from_text(text)[()]),
}
READERS = {kind.__name__: read for kind, (_, read) in CODECS.items()}


def encoded(value: Any, place: str) -> Any:
    kind: Any = np.generic if isinstance(value, np.generic) else type(value)
    if value is None or kind in (bool, int, float, str):
        return value
    if kind is list:
        return [encoded(item, place) for item in value]
    if kind is dict and TAG not in value and all(type(key) is str for key in value):
        return {key: encoded(item, f"{place}[{key!r}]") for key, item in value.items()}
    if kind not in CODECS or kind is np.ndarray and value.dtype.hasobject:
        raise TypeError(
            f"{place} holds a {kind.__name__}, which a checkpoint could not give back as it is; use numbers, text, bytes, "
            "NumPy arrays, and lists, tuples, sets, deques and dictionaries of those"
        )
    return {TAG: [kind.__name__, encoded(CODECS[kind][0](value), place)]}


def to_json(state: Any) -> str:
    return json.dumps(encoded(state, "state_dict()"))


def from_json(text: str) -> Any:
    return json.loads(text, object_hook=lambda found: READERS[found[TAG][0]](found[TAG][1]) if TAG in found else found)
