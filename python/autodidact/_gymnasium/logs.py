"""The arrays or the table of a log, as the named columns and the rows of floats that the library imports."""

from __future__ import annotations

import difflib
import math
from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._bridge.spaces import leaves, name_of

# The values that are converted at a time, so that a log is never copied whole.
CHUNK_VALUES = 1 << 17


class Block(NamedTuple):
    """An array with a row for each step, which stands for one column or several."""

    name: str
    array: NDArray[Any]

    @property
    def columns(self) -> list[str]:
        shape = self.array.shape[1:]
        return [self.name] if math.prod(shape) == 1 else [f"{self.name}{list(index)}" for index in np.ndindex(shape)]

    def floats(self, start: int, end: int) -> NDArray[np.float64]:
        rows = self.array[start:end].reshape(end - start, -1)
        if rows.dtype.kind in "biuf":
            return rows.astype(np.float64)
        if rows.dtype.kind in "mM":
            raise TypeError(
                f"`{self.name}` holds times; give numbers that a policy can use, such as the hour of the day"
            )
        for (row, column), value in np.ndenumerate(rows):
            try:
                float(value)
            except (TypeError, ValueError):
                place = f"row {start + row}: `{self.columns[column]}`"
                raise ValueError(f"{place} is {value!r:.40}, which is not a number") from None
        return rows.astype(np.float64)


def blocks_of(argument: str, value: Any, table: Any, space: Any = None) -> list[Block]:
    """`value` is a column's name, an array, a list of names, a table, or a dictionary of those for the parts of `space`."""
    if isinstance(value, str):
        return [column_of(table, value)]
    if hasattr(value, "columns"):
        return [column_of(value, name) for name in value.columns]
    if isinstance(value, Mapping):
        names = [name_of(path) for path, _ in leaves(space)] if space is not None else list(value)
        if sorted(names) != sorted(value):
            raise ValueError(f"`{argument}` has the parts {list(value)}, and its space has {names}")
        return [block for name in names for block in blocks_of(f"{argument}.{name}", value[name], table)]
    if (
        table is not None
        and isinstance(value, Collection)
        and len(value)
        and all(isinstance(own, str) for own in value)
    ):
        return [column_of(table, name) for name in value]
    return [block_of(argument, value)]


def block_of(name: str, values: Any) -> Block:
    try:
        array = np.asarray(values)
        # A table's cells may hold arrays.
        if array.dtype == object and array.ndim == 1 and len(array) and np.ndim(array[0]):
            array = np.array(list(array))
    except ValueError:
        row = next(row for row, own in enumerate(values) if np.shape(own) != np.shape(next(iter(values))))
        raise ValueError(f"row {row}: `{name}` has another shape than in row 0") from None
    if array.ndim == 0:
        raise TypeError(f"`{name}` must have a row for each step, and is {values!r:.80}")
    return Block(name, array)


def column_of(table: Any, name: Any) -> Block:
    if table is None:
        raise TypeError(f"`{name}` names a column, so the table must be given as the first argument")
    if name not in table:
        known = list(map(str, table))
        near = [own for own in known if own.strip().lower() == str(name).lower()] or difflib.get_close_matches(
            name, known
        )
        advice = f"did you mean `{near[0]}`?" if near else f"it has {', '.join(known[:20])}"
        raise ValueError(f"the table has no column `{name}`; {advice}")
    if hasattr(table[name], "columns"):
        raise ValueError(f"the table has several columns called `{name}`")
    return block_of(str(name), table[name])


def numbered_episodes(value: Any, table: Any) -> Block:
    """Any values may name episodes, such as dates or text."""
    name, ids = column_of(table, value) if isinstance(value, str) else block_of("episode", value)
    numbers: dict[Any, int] = {}
    codes = np.empty(len(ids), np.uint32)
    for start in range(0, len(ids), CHUNK_VALUES):
        for row, own in enumerate(ids[start : start + CHUNK_VALUES].ravel().tolist(), start):
            # NaN, NaT and pandas' NA are each unequal to themselves.
            if own is None or (own == own) is not True:  # noqa: PLR0124
                raise ValueError(f"row {row}: `{name}` is missing, and must name an episode")
            codes[row] = numbers.setdefault(own, len(numbers))
    return Block(name, codes)


def chunks_of(blocks: list[Block]) -> Iterator[bytes]:
    """The rows as 64-bit floats, and at their end no bytes."""
    first, rows = blocks[0], len(blocks[0].array)
    for block in blocks:
        if (own := len(block.array)) != rows:
            shorter = block if own < rows else first
            cause = f"`{first.name}` has {rows} rows and `{block.name}` has {own}"
            raise ValueError(f"row {min(own, rows)}: `{shorter.name}` has no value, since {cause}")
    step = max(1, CHUNK_VALUES // sum(math.prod(block.array.shape[1:]) for block in blocks))
    for start in range(0, rows, step):
        yield np.hstack([block.floats(start, min(start + step, rows)) for block in blocks]).tobytes()
    yield b""
