"""Gymnasium's spaces as autodidact's: how each is described to Rust, and how its values become bytes and come back."""

import math
from collections.abc import Callable, Iterator
from functools import reduce
from operator import getitem
from typing import Any

import numpy as np
from gymnasium import spaces

from .contract import InputError, TaskError
from .sets import Set, with_sets

MOST_VALUES, MOST_PARTS = 1 << 26, 4096
# Beyond this many values, an observation's bounds are sent as their lowest and their highest.
MOST_BOUNDS = 1 << 16
# An array of fewer values is quicker to copy than to view.
LEAST_VIEWED = 1024
ARRAYS = (spaces.Box, spaces.Discrete, spaces.MultiBinary, spaces.MultiDiscrete)
OBSERVED = (*ARRAYS, Set)

Path = tuple[Any, ...]
SpaceJson = dict[str, Any]
Pieces = list[Any]
Encode = Callable[[Any], Any]
Warn = Callable[[str], None]


def leaves(space: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    if isinstance(space, (spaces.Dict, spaces.Tuple)):
        for key, part in space.spaces.items() if isinstance(space, spaces.Dict) else enumerate(space.spaces):
            yield from leaves(part, (*path, key))
    else:
        yield path, space


def name_of(path: Path) -> str:
    return ".".join(map(str, path))


def place_of(what: str, path: Path) -> str:
    return f"the {what}'s part `{name_of(path)}`" if path else f"the {what}"


def check_size(space: Any, place: str, most: int) -> None:
    if (size := spaces.flatdim(space)) > most:
        raise InputError(f"{place} has {size} values, and the limit is {most}")


def bounds(values: Any) -> list[float | None]:
    with np.errstate(over="ignore"):
        return [bound if math.isfinite(bound) else None for bound in np.ravel(values).astype(np.float32).tolist()]


def floats_like(box: Any, shape: tuple[int, ...]) -> SpaceJson:
    if len(shape) == 1 and shape[0] <= MOST_BOUNDS:
        return {"vector": {"low": bounds(box.low), "high": bounds(box.high)}}
    low, high = bounds([box.low.min(), box.high.max()])
    return {"floats": {"shape": shape, "low": low, "high": high}}


class Observations:
    """`flatten` lays them out as release 0.1 did. `warn` is told of bytes that are out of range."""

    def __init__(self, space: Any, flatten: bool, warn: Warn) -> None:
        self.space, self.flatten, self.warn = space, flatten, warn
        self.encode: Callable[[Any], Pieces]
        # Each part's space, the order in which its axes are sent, and whether it is sent as bytes.
        self.layouts: dict[Path, tuple[Any, list[int] | None, bool]] = {}
        parts = [(path, part) for path, part in leaves(space) if isinstance(part, OBSERVED)]
        if not parts:
            path, part = next(leaves(space), ((), None))
            cause = f"{place_of('observation', path)} is a {type(part).__name__} space, which no network takes"
            raise InputError(
                f"{'the observation has no parts' if part is None else cause}; wrap the environment to give "
                "Box, Discrete, MultiBinary or MultiDiscrete observations, or a Dict, Tuple or Sequence of those"
            )
        codecs = [(path, *self.codec(path, part)) for path, part in parts]
        self.spaces = {} if flatten else dict(parts)
        if not parts[0][0]:
            _, self.written, encode_whole = codecs[0]
            self.encode = lambda whole: [encode_whole(whole)]
            return
        self.written = {"parts": [[name_of(path), written] for path, written, _ in codecs]}
        if flatten:
            flat: Any = spaces.flatten_space(space)
            self.written = floats_like(flat, flat.shape)
        self.encode = lambda whole: [encode(part_of(whole, path)) for path, _, encode in codecs]

    def codec(self, path: Path, space: Any) -> tuple[SpaceJson, Encode]:
        place = place_of("observation", path)
        if isinstance(space, Set):
            self.layouts[path] = space, None, False
            return {"set": {"most": space.most, "size": space.size}}, space.encoder(place)
        check_size(space, place, MOST_VALUES)
        if isinstance(space, (spaces.Discrete, spaces.MultiDiscrete)):
            size = spaces.flatdim(space)
            is_choice = path and isinstance(space, spaces.Discrete)
            written = {"discrete": size} if is_choice else {"vector": {"low": [0.0] * size, "high": [1.0] * size}}
            self.layouts[path] = space, None, False
            return written, one_hot_encoder(space, place)
        box: Any = space if isinstance(space, spaces.Box) else spaces.flatten_space(space)
        # Networks divide bytes by 255, which would all but erase small counts that are merely stored as bytes.
        is_bytes = box.dtype == np.uint8 and box.high.max() == 255
        image = None if box is not space or path and self.flatten else self.image_layout(space.shape, is_bytes)
        shape, axes = image or ((math.prod(space.shape),), None)
        is_bytes = is_bytes and (image is not None or not path)
        self.layouts[path] = space, axes, is_bytes
        encode = array_encoder(space.shape, axes, place, self.warn if is_bytes else None)
        return {"bytes": shape} if is_bytes else floats_like(box, shape), encode

    def image_layout(self, shape: tuple[int, ...], is_bytes: bool) -> tuple[tuple[int, ...], list[int] | None] | None:
        """An image's (channels, height, width) and the order of axes that gives it, or None for a vector."""
        if len(shape) == 2 and is_bytes:
            return (1, *shape), None
        if len(shape) != 3 and (len(shape) != 4 or self.flatten):
            return None
        *frames, first, middle, last = shape
        # A square says which two axes are the picture's. Otherwise the channels are the fewer.
        is_square_first = first == middle if first != last and middle in (first, last) and not self.flatten else None
        if last <= first if is_square_first is None else is_square_first:
            skip = len(frames)
            return (math.prod(frames) * last, first, middle), [*range(skip), skip + 2, skip, skip + 1]
        return (math.prod(frames) * first, middle, last), None


def part_of(whole: Any, path: Path) -> Any:
    try:
        return reduce(getitem, path, whole)
    except (LookupError, TypeError):
        raise TaskError(f"the observation lacks its part `{name_of(path)}`") from None


def one_hot_encoder(space: Any, place: str) -> Encode:
    sizes, starts = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec), np.ravel(space.start)
    options = list(zip(starts.tolist(), sizes.tolist(), (np.cumsum(sizes) - sizes).tolist(), strict=True))
    total, one = 4 * int(sizes.sum()), np.float32(1).tobytes()

    def encode(observation: Any) -> bytes:
        values, flat = np.ravel(observation).tolist(), bytearray(total)
        if len(values) != len(options):
            raise TaskError(f"{place} is {observation!r}, but its space is {space}")
        for value, (start, size, offset) in zip(values, options, strict=True):
            if not isinstance(value, (int, float)) or not start <= value < start + size or value % 1:
                raise TaskError(f"{place} is {observation!r}, which is outside its space, {space}")
            at = 4 * (offset + int(value) - start)
            flat[at : at + 4] = one
        return bytes(flat)

    return encode


def array_encoder(shape: tuple[int, ...], axes: Any, place: str, warn: Warn | None) -> Encode:
    """The encoder gives bytes if there is a `warn`, and otherwise floats."""

    def encode(observation: Any) -> bytes | memoryview:
        array = np.asarray(observation, None if warn else np.float32)
        if array.shape != shape and (observation is None or np.squeeze(array).shape != squeezed):
            raise TaskError(f"{place} has shape {array.shape}, but its space has shape {shape}")
        if warn and array.dtype != np.uint8:
            if array.dtype.kind == "f" and array.max() <= 1 and (array % 1).any():
                remedy = "do not divide it by 255, or declare a Box of floats"
                raise TaskError(f"{place} has fractions from 0 to 1, but its space is bytes from 0 to 255; {remedy}")
            if array.min() < 0 or array.max() > 255:
                warn(f"{place} has values from {array.min()} to {array.max()}, outside its bounds 0 to 255")
            array = array.clip(0, 255).astype(np.uint8)
        if axes:
            return array.reshape(shape).transpose(axes).tobytes()
        return array.tobytes() if array.size < LEAST_VIEWED else array.ravel().data.cast("B")

    squeezed = tuple(size for size in shape if size != 1)
    return encode


class Actions:
    """An action arrives as its choices, each a u64, and then its continuous values, each an f32."""

    def __init__(self, space: Any) -> None:
        self.space = space
        self.parts: list[tuple[str, SpaceJson]] = []
        self.choices, self.axes, self.flags = 0, 0, 0
        self.is_plain_floats = False
        self.build = self.builder(space, ())
        is_plain = isinstance(space, (spaces.Box, spaces.Discrete))
        self.written = self.parts[0][1] if is_plain else {"parts": self.parts}
        self.size = 8 * self.choices + 4 * self.axes

    def decode(self, request: bytes) -> list[Any]:
        if self.is_plain_floats:
            return list(np.frombuffer(request, np.float32).astype(self.space.dtype).reshape(-1, *self.space.shape))
        body, split = memoryview(request), 8 * self.choices
        starts = range(0, len(request), self.size)
        return [self.build(body[at : at + split].cast("Q"), body[at + split : at + self.size]) for at in starts]

    def decode_batch(self, request: bytes) -> Any:
        """The actions as Gymnasium's vector environments take them, or None if they need `decode`."""
        space = self.space
        if self.is_plain_floats:
            return np.frombuffer(request, np.float32).astype(space.dtype).reshape(-1, *space.shape)
        if isinstance(space, (spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)):
            choices = np.frombuffer(request, np.int64).reshape(-1, *(space.shape or ()))
            return (choices + getattr(space, "start", 0)).astype(space.dtype, copy=False)
        return None

    def builder(self, space: Any, path: Path) -> Callable[[Any, Any], Any]:
        """Notes the space's parts, and gives the function that makes its value of all the choices and all the floats."""
        place, first = place_of("action", path), self.choices
        if isinstance(space, spaces.Dict):
            named = {key: self.builder(part, (*path, key)) for key, part in space.spaces.items()}
            return lambda choices, floats: {key: build(choices, floats) for key, build in named.items()}
        if isinstance(space, spaces.Tuple):
            listed = [self.builder(part, (*path, index)) for index, part in enumerate(space.spaces)]
            return lambda choices, floats: tuple(build(choices, floats) for build in listed)
        if not isinstance(space, ARRAYS):
            raise InputError(
                f"{place} is a {type(space).__name__} space, which no agent takes; it must be Box, Discrete, "
                "MultiDiscrete or MultiBinary, or a Dict or Tuple of those"
            )
        if isinstance(space, spaces.Box):
            check_size(space, place, MOST_BOUNDS)
            return self.box_builder(space, path)
        if isinstance(space, spaces.Discrete):
            self.add_choice(path, int(space.n))
            start = int(space.start)
            return lambda choices, _: start + choices[first]
        if (count := math.prod(space.shape)) > MOST_PARTS:
            raise InputError(f"{place} has {count} choices, and the limit is {MOST_PARTS}")
        for index, size in enumerate(np.broadcast_to(getattr(space, "nvec", 2), space.shape).flat):
            self.add_choice((*path, index), int(size))
        starts, own = getattr(space, "start", 0), slice(first, first + count)
        return lambda choices, _: (np.array(choices[own], np.int64).reshape(space.shape) + starts).astype(space.dtype)

    def add_choice(self, path: Path, size: int) -> None:
        self.parts.append((name_of(path), {"discrete": size}))
        self.choices, self.flags = self.choices + 1, self.flags + size

    def box_builder(self, box: Any, path: Path) -> Callable[[Any, Any], Any]:
        shape, dtype, size, offset = box.shape, np.dtype(box.dtype), box.low.size, 4 * self.axes
        with np.errstate(over="ignore"):
            low, high = box.low.astype(np.float32), box.high.astype(np.float32)
        # A bound that float32 cannot hold is rounded inwards, so that no action within ours is outside the task's.
        inner_low = np.where(low < box.low, np.nextafter(low, np.float32(np.inf)), low)
        inner_high = np.where(high > box.high, np.nextafter(high, np.float32(-np.inf)), high)
        is_inner = np.isfinite(low) & np.isfinite(high) & (inner_low <= inner_high)
        lows, highs = np.where(is_inner, inner_low, low), np.where(is_inner, inner_high, high)
        self.parts.append((name_of(path), {"vector": {"low": bounds(lows), "high": bounds(highs)}}))
        self.axes += size
        is_exact = not ((low < box.low) | (high > box.high)).any()
        self.is_plain_floats = box is self.space and is_exact and dtype.kind == "f" and bool(shape)

        def build(_: Any, floats: Any) -> Any:
            values = np.frombuffer(floats, np.float32, size, offset).reshape(shape)
            action = (values if dtype.kind == "f" else values.round()).astype(dtype)
            # A model may still have the nearest float32 for its bound.
            return action if is_exact else np.where(values == low, box.low, np.where(values == high, box.high, action))

        return build


def codecs_of(observed: Any, acted: Any, config: dict[str, Any], warn: Warn) -> tuple[Observations, Actions]:
    """How a task's two spaces cross the bridge."""
    choices = [np.max(getattr(part, "nvec", getattr(part, "n", 0))) for _, part in leaves(acted)]
    space = with_sets(observed, config, int(max(choices, default=0)))
    return Observations(space, config.get("flatten", False), warn), Actions(acted)


def flat_mask(mask: Any, space: Any) -> Any:
    """A flag for each option of each choice, from one array or from masks that are nested as the space is."""
    if mask is None:
        choices = [part for _, part in leaves(space) if not isinstance(part, spaces.Box)]
        return np.ones(sum(spaces.flatdim(part) * (1 + isinstance(part, spaces.MultiBinary)) for part in choices), bool)
    if isinstance(mask, dict) and isinstance(space, spaces.Dict):
        return np.concatenate([flat_mask(mask.get(key), part) for key, part in space.spaces.items()])
    if isinstance(mask, (list, tuple)) and not all(map(np.isscalar, mask)):
        parts = space.spaces if isinstance(space, spaces.Tuple) and len(space) == len(mask) else [space] * len(mask)
        return np.concatenate([flat_mask(own, part) for own, part in zip(mask, parts, strict=True)])
    if is_additive(flags := np.asarray(mask)):
        raise TaskError(f"the action mask has {flags.min()}; give 1 or True for a legal action, and 0 for any other")
    return flags.astype(bool, copy=False).ravel()


def is_additive(mask: Any) -> bool:
    """A mask that is added to logits has 0 for a legal action, so as flags it would say the opposite."""
    return mask.dtype.kind in "if" and not mask.min(initial=0) >= 0
