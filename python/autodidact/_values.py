"""Python's values as the library takes them."""

from __future__ import annotations

import itertools
import json
import numbers
from collections.abc import Iterable, Mapping
from os import PathLike, fspath
from typing import Any

AnyPath = str | PathLike[str]
MOST_SEEDS = 10_000_000


def as_toml(value: Any) -> str:
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, (int, float)):
        return repr(value)
    if value is None or isinstance(value, (str, PathLike)):
        return json.dumps("None" if value is None else fspath(value), ensure_ascii=False)
    if isinstance(value, (list, tuple)):
        return f"[{', '.join(map(as_toml, value))}]"
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{as_toml(str(key))} = {as_toml(item)}" for key, item in value.items()) + "}"
    raise TypeError(f"a {type(value).__name__} is not a number, text, a flag, or a list or dictionary of those")


def assignments(values: Mapping[str, Any]) -> list[str]:
    texts = []
    for key, value in values.items():
        try:
            texts.append(f"{key}={as_toml(value)}")
        except TypeError as error:
            raise TypeError(f"`{key}` cannot be {value!r:.80}: {error}") from None
    return texts


def count(name: str, value: Any) -> Any:
    """A whole number, which may be written as 1e6. None stays."""
    if value is None:
        return None
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"`{name}` must be a number, not {value!r:.80}")
    if not 0 <= float(value) < 2**63 or value % 1:
        raise ValueError(f"`{name}` must be a whole number from 0 to 2**63, not {value}")
    return int(value)  # type: ignore[call-overload]


def counts(**values: Any) -> dict[str, Any]:
    return {name: count(name, value) for name, value in values.items()}


def seed_list(seeds: Any) -> list[int]:
    """The seeds of a table may have all 64 bits, and a float would have lost some of those."""
    if isinstance(seeds, (str, bytes)) or not isinstance(seeds, Iterable):
        raise TypeError(f"`seeds` takes several, as in `seeds=range(5)`, not {seeds!r:.80}")
    each = list(itertools.islice(seeds, MOST_SEEDS + 1))
    if not 0 < len(each) <= MOST_SEEDS:
        raise ValueError(f"`seeds` must have from 1 to {MOST_SEEDS} seeds")
    return [
        int(seed) if isinstance(seed, numbers.Integral) and 0 <= int(seed) < 2**64 else count("seeds", seed)
        for seed in each
    ]
