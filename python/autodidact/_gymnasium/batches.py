"""Whole batches between NumPy and the bridge's bytes, with no loop over their rows."""

from __future__ import annotations

import io
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from .._bridge.envs import STATE, StateEncoder
from .._bridge.spaces import is_additive, part_of

# A state's header, for a later step and for an episode's first; each without a mask and with one.
HEADERS = np.array(
    [[list(STATE.pack(0, is_first, False, False, has_mask, 0)) for is_first in (0, 1)] for has_mask in (0, 1)], np.uint8
)


def encode_states(encoder: StateEncoder, batch: Any, masks: Any, starts: NDArray[Any]) -> bytes | None:
    """The bytes that `encoder` gives for each row. It is None unless every array is just as its space has it, so that
    whatever needs converting or refusing is left to the code for one state."""
    rows, columns = len(starts), []
    for path, (space, axes, is_bytes) in encoder.observations.layouts.items():
        array = part_of(batch, path)
        if space.shape is None or not isinstance(array, np.ndarray) or array.shape != (rows, *space.shape):
            return None
        if isinstance(space, (spaces.Discrete, spaces.MultiDiscrete)):
            column = one_hot(array.reshape(rows, -1), space)
        elif array.dtype == space.dtype or array.dtype.kind == space.dtype.kind == "f":
            array = array.transpose(0, *(axis + 1 for axis in axes)) if axes else array
            column = np.ascontiguousarray(array, np.uint8 if is_bytes else np.float32)
        else:
            return None
        if column is None:
            return None
        columns.append(column.reshape(rows, -1).view(np.uint8))
    if masks is None and encoder.shows_mask:
        masks = batch["action_mask"]
    if has_mask := masks is not None and encoder.actions.flags > 0:
        if not isinstance(masks, np.ndarray) or masks.dtype.kind not in "biuf":
            return None
        if masks.shape != (rows, encoder.actions.flags) or is_additive(masks):
            return None
        columns.append(masks.astype(bool).view(np.uint8))
    headers = HEADERS[int(has_mask)].take(starts.astype(bool).view(np.uint8), axis=0)
    # A stream gives up its bytes without a copy, which an array cannot do.
    stream = io.BytesIO(bytes(sum(column.size for column in [headers, *columns])))
    np.concatenate([headers, *columns], axis=1, out=np.frombuffer(stream.getbuffer(), np.uint8).reshape(rows, -1))
    return stream.getvalue()


def one_hot(values: NDArray[Any], space: Any) -> NDArray[np.float32] | None:
    if not np.can_cast(values.dtype, np.int64):
        return None
    sizes = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec).astype(np.int64)
    options = values - np.ravel(space.start).astype(np.int64)
    if ((options < 0) | (options >= sizes)).any():
        return None
    codes = np.zeros((len(values), sizes.sum()), np.float32)
    np.put_along_axis(codes, options + (np.cumsum(sizes) - sizes), 1, axis=1)
    return codes
