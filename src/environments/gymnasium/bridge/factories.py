"""From an id and its options to the function that makes a task."""

import ast
import importlib
import importlib.util
import inspect
import json
import math
import sys
from collections.abc import Mapping
from copy import deepcopy
from typing import Any

import gymnasium

from .contract import InputError, UnavailableError, suggestion
from .digests import source_digest
from .wrappers import NO_LIMIT, disable_time_limits, wrapper_chain

# The packages that register well-known ids.
PACKAGES = {
    ("ALE/",): "ale_py",
    ("MiniGrid-", "BabyAI-"): "minigrid",
    ("popgym-",): "popgym",
    ("MinAtar/",): "minatar.gym",
    ("PointMaze_", "AntMaze_", "Fetch", "Hand", "Adroit", "FrankaKitchen-"): "gymnasium_robotics",
    ("highway-", "parking-", "merge-", "roundabout-", "intersection-", "racetrack-"): "highway_env",
    ("exit-", "lane-keeping-", "two-way-", "u-turn-"): "highway_env",
}
# The option that describes each keyword argument from Python that TOML would alter: by its `repr` if that gives it back, and
# otherwise as `<TYPE HASH>`.
OBJECTS = "python_objects"


def as_python(value: Any) -> Any:
    """Restores the values that TOML and JSON can only carry as text."""
    if isinstance(value, list):
        return [as_python(item) for item in value]
    if isinstance(value, dict):
        return {key: as_python(item) for key, item in value.items()}
    return {"None": None, "inf": math.inf, "-inf": -math.inf}.get(value, value)


def through_json(value: Any) -> Any:
    return as_python(json.loads(json.dumps(value)))


def keywords_of(config: dict[str, Any], objects: Mapping[str, Any]) -> dict[str, Any]:
    """The configuration's keyword arguments, with `objects` and the literals that a run has recorded in place of their TOML."""
    keywords = as_python(config["keywords"])
    keywords.pop(OBJECTS, None)
    for key, text in config["keywords"].get(OBJECTS, {}).items():
        if key in objects:
            keywords[key] = objects[key]
        elif text.startswith("<"):
            remedy = "give it again, in `env_options` from Python"
            raise InputError(f"the option `{key}` was a Python object, {text}, which no file holds; {remedy}")
        # A later option may have replaced it.
        elif through_json(literal := ast.literal_eval(text)) == keywords.get(key):
            keywords[key] = literal
    return dict(keywords)


def copy_keywords(keywords: dict[str, Any]) -> dict[str, Any]:
    """Each environment may change its own lists and dictionaries of numbers and text. No other object is copied."""

    def is_data(value: Any) -> bool:
        if type(value) is dict:
            return all(type(key) is str and is_data(item) for key, item in value.items())
        return all(map(is_data, value)) if type(value) is list else isinstance(value, (int, float, str, type(None)))

    return {key: deepcopy(value) if is_data(value) else value for key, value in keywords.items()}


def default_options(env: Any) -> dict[str, Any]:
    """The keyword arguments that a registered task has unless it is given others, as TOML would carry them."""
    spec = gymnasium.registry.get(getattr(getattr(env.unwrapped, "spec", None), "id", ""))
    if spec is None:
        return {}

    def carried(value: Any) -> Any:
        if isinstance(value, (list, tuple)):
            return list(map(carried, value))
        if isinstance(value, dict):
            return {str(key): carried(item) for key, item in value.items()}
        return value if isinstance(value, (int, float)) and abs(value) < 2**63 else str(value)

    defaults = {key: own.default for key, own in parameters_of(spec.id).items() if own.default is not own.empty}
    return dict(carried(defaults | spec.kwargs))


def parameters_of(env_id: str) -> Mapping[str, inspect.Parameter]:
    spec = gymnasium.registry.get(env_id)
    return signature_of(spec and (spec.entry_point or spec.vector_entry_point))


def signature_of(creator: Any) -> Mapping[str, inspect.Parameter]:
    if isinstance(creator, str):
        creator = gymnasium.envs.registration.load_env_creator(creator)
    return inspect.signature(creator).parameters if callable(creator) else {}


def import_module(module: str) -> Any:
    try:
        return importlib.import_module(module) if module else None
    except ModuleNotFoundError as error:
        if not f"{module}.".startswith(f"{error.name}."):
            raise
        raise InputError(f"no module `{module}` is in the current folder or in {sys.executable}") from None


def register(module: str, env_id: str) -> None:
    if not module and env_id not in gymnasium.registry:
        module = next((package for prefix, package in PACKAGES.items() if env_id.startswith(prefix)), "")
        # ALE's older ids, such as `PongNoFrameskip-v4`, have no prefix.
        is_maybe_ales = env_id.endswith(("-v0", "-v4")) and importlib.util.find_spec("ale_py")
        if not module and (is_maybe_ales or "NoFrameskip-" in env_id):
            module = "ale_py"
    imported = import_module(module)
    # MinAtar registers its ids only when asked to.
    if module == "minatar.gym" and env_id not in gymnasium.registry:
        vars(imported)["register_envs"]()


def registered_digest(env: Any, module: str, entry_points: list[Any]) -> str:
    named = [point.partition(":")[0] for point in entry_points if isinstance(point, str)]
    return source_digest([*map(type, wrapper_chain(env)), *filter(callable, entry_points)], [module, *named])


class EnvFactory:
    """Imports the task's module, which `make` then needs only to call."""

    is_repeatable = True

    def __init__(self, config: dict[str, Any], objects: Mapping[str, Any] | None = None) -> None:
        self.module, _, self.id = config["id"].rpartition(":")
        register(self.module, self.id)
        self.spec, self.config, self.objects = gymnasium.registry.get(self.id), config, objects or {}
        self.keywords = keywords_of(config, self.objects)
        self.is_vector = "vectorization_mode" in self.keywords or bool(self.spec and not self.spec.entry_point)
        self.parameters = self.explained(parameters_of, self.id)
        for key, value in self.keywords.items():
            # TOML has no tuples, and some tasks insist on one.
            parameter = self.parameters.get(key) if isinstance(value, list) and key not in self.objects else None
            if parameter and (isinstance(parameter.default, tuple) or "tuple" in str(parameter.annotation).lower()):
                self.keywords[key] = tuple(value)

    def make(self) -> Any:
        keywords, limit = copy_keywords(self.keywords), self.config["max_episode_steps"]
        if limit is not None:
            keywords["max_episode_steps"] = limit or -1
        env = self.explained(gymnasium.make, self.id, **{"disable_env_checker": True, **keywords})
        if limit is not None and self.spec and limit != self.spec.max_episode_steps:
            disable_time_limits(env, but=limit)
        return env

    def make_vector(self, count: int) -> Any:
        if "num_envs" in self.keywords:
            raise InputError("the option `num_envs` is the hyperparameter `n_envs` here")
        return self.explained(gymnasium.make_vec, self.id, count, **self.keywords | self.vector_limit())

    def vector_limit(self) -> dict[str, int]:
        limit = self.config["max_episode_steps"]
        if limit is None or self.config["keeps_vector_limit"]:
            return {}
        mode = self.keywords.get("vectorization_mode")
        if getattr(mode, "value", mode) in ("sync", "async") or not (self.spec and self.spec.vector_entry_point):
            return {"max_episode_steps": limit or -1}
        # Only `gymnasium.make` knows that -1 is no limit.
        parameters = signature_of(self.spec.vector_entry_point)
        is_taken = "max_episode_steps" in parameters or any(own.kind is own.VAR_KEYWORD for own in parameters.values())
        if limit and not is_taken:
            raise InputError("this vector environment takes no `max_episode_steps`")
        return {"max_episode_steps": limit or NO_LIMIT} if is_taken else {}

    def source_digest(self, env: Any) -> str:
        spec = self.spec
        return registered_digest(env, self.module, [spec.entry_point, spec.vector_entry_point] if spec else [])

    def explained(self, function: Any, /, *arguments: Any, **keywords: Any) -> Any:
        try:
            return function(*arguments, **keywords)
        except (gymnasium.error.UnregisteredEnv, gymnasium.error.DeprecatedEnv) as error:
            raise InputError(str(error)) from None
        except gymnasium.error.DependencyNotInstalled as error:
            raise UnavailableError(str(error)) from None
        except TypeError as error:
            for key in self.config["keywords"]:
                if f"unexpected keyword argument '{key}'" in str(error):
                    known = [*self.parameters, *self.config["other_options"]]
                    raise InputError(f"unknown option `{key}`; {suggestion(key, known)}") from None
            raise
