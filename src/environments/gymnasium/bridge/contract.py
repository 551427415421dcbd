"""What a task's `reset` and `step` must return, and the messages for when they do not."""

import difflib
import json
import os
import re
import traceback
from collections.abc import Iterable, Mapping
from typing import Any

import gymnasium
import numpy as np

RESULTS = {"reset": ["observation", "info"], "step": ["observation", "reward", "terminated", "truncated", "info"]}
OLD_GYM = "If it was written for the old Gym API, change it so, or wrap it in Shimmy's `GymV21CompatibilityV0`"
NUMBERS = (int, float, np.bool_, np.integer, np.floating)


class BridgeError(Exception):
    """A failure that one line explains, with no traceback. Each kind has its letter in the protocol."""

    letter: bytes

    def reply(self) -> tuple[bytes, bytes]:
        return self.letter, " ".join(str(self).split()).encode(errors="replace")


class InputError(BridgeError):
    """An id, an option or a space that cannot be used."""

    letter = b"i"


class UnavailableError(BridgeError):
    """Something that this Python or this task lacks."""

    letter = b"u"


class TaskError(BridgeError):
    """A task that does not keep to its API or to its spaces."""

    letter = b"e"


def suggestion(name: str, known: Iterable[str]) -> str:
    """Offers the known name that is near enough to have been meant, or else lists all of them."""
    by_lower_case = {own.lower(): own for own in sorted(known)}
    nearest = difflib.get_close_matches(name.lower(), by_lower_case, 1, 0.75)
    if nearest:
        return f"did you mean `{by_lower_case[nearest[0]]}`?"
    return f"choose from {', '.join(by_lower_case.values())}"


def as_option(config: dict[str, Any], key: str, value: bool | list[str]) -> str:
    """An option of environments, as it is given in the interface that the user has called."""
    text = ",".join(value) if isinstance(value, list) else json.dumps(value)
    return str(config["option_form"]).format(key=key, text=text, python=repr(value).replace("'", '"'))


def as_numpy(value: Any) -> Any:
    """An array of PyTorch or JAX as NumPy's. Anything else stays as it is."""
    if hasattr(value, "detach"):
        return value.detach().cpu().numpy()
    is_foreign = hasattr(value, "__array__") and not isinstance(value, (np.ndarray, np.generic))
    return np.asarray(value) if is_foreign else value


def check_contract(method: str, result: Any) -> None:
    """Says what is wrong with what `step` or `reset` has returned, if anything is."""
    names = RESULTS[method]
    if not isinstance(result, (tuple, list)) or len(result) != len(names):
        given = f"{len(result)} values" if isinstance(result, (tuple, list)) else f"a {type(result).__name__}"
        raise TaskError(wrong_count(method, given))
    for name, value in zip(names[1:], result[1:], strict=True):
        if name == "info" and not isinstance(value, Mapping):
            raise TaskError(f"`{method}` returned {value!r:.80} as its `info`, which must be a dictionary")
        if name != "info" and not is_one_number(value):
            needed = "one number; sum several objectives with weights" if name == "reward" else "True or False"
            raise TaskError(f"`{method}` returned {value!r:.80} as `{name}`, which must be {needed}")


def is_one_number(value: Any) -> bool:
    return isinstance(value, NUMBERS) or (np.size(value) == 1 if np.ndim(value) else hasattr(value, "item"))


def wrong_count(method: str, given: str) -> str:
    return f"`{method}` returned {given}, and must return ({', '.join(RESULTS[method])}). {OLD_GYM}"


def check_old_api(method: str, error: Exception) -> None:
    """Explains an error that the old Gym API has caused in Gymnasium's wrappers, which see the task's result first."""
    message, frames = str(error), traceback.extract_tb(error.__traceback__)
    if not frames[-1].filename.startswith((os.path.dirname(gymnasium.__file__), os.path.dirname(__file__))):
        return
    if given := re.fullmatch(rf"not enough values to unpack \(expected {len(RESULTS[method])}, got (\d+)\)", message):
        raise TaskError(wrong_count(method, f"{given[1]} values"))
    if re.search(r"reset\(\) got an unexpected keyword argument '(seed|options)'", message):
        raise TaskError(f"`reset` must take the keywords `seed` and `options`. {OLD_GYM}")
