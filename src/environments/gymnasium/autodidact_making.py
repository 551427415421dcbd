"""From an id and its options to the function that makes a task."""

from __future__ import annotations

import difflib
import importlib
import inspect
import math
import sys
from collections.abc import Mapping
from copy import deepcopy
from typing import Any

import gymnasium
from autodidact_contract import INVALID, UNAVAILABLE, Refusal
from autodidact_digests import source_digest
from autodidact_wrappers import layers

# The packages that register well-known ids.
PACKAGES = {
    ("ALE/",): "ale_py",
    ("MiniGrid-", "BabyAI-"): "minigrid",
    ("popgym-",): "popgym",
    ("MinAtar/",): "minatar.gym",
    ("PointMaze_", "AntMaze_", "Fetch", "Hand", "Adroit"): "gymnasium_robotics",
    ("highway-", "parking-", "merge-", "roundabout-", "intersection-", "racetrack-"): "highway_env",
}


def as_python(value: Any) -> Any:
    """Restores the values that TOML and JSON can only carry as text."""
    if isinstance(value, list):
        return [as_python(item) for item in value]
    if isinstance(value, dict):
        return {key: as_python(item) for key, item in value.items()}
    return {"None": None, "inf": math.inf, "-inf": -math.inf}.get(value, value)


def parameters_of(env_id: str) -> Mapping[str, inspect.Parameter]:
    spec = gymnasium.registry.get(env_id)
    creator: Any = spec and (spec.entry_point or spec.vector_entry_point)
    if isinstance(creator, str):
        creator = gymnasium.envs.registration.load_env_creator(creator)
    return inspect.signature(creator).parameters if callable(creator) else {}


def import_module(module: str) -> Any:
    try:
        return importlib.import_module(module) if module else None
    except ModuleNotFoundError as error:
        if not f"{module}.".startswith(f"{error.name}."):
            raise
        raise Refusal(INVALID, f"no module `{module}` is in the current folder or in {sys.executable}") from None


def register(module: str, env_id: str) -> None:
    if not module and env_id not in gymnasium.registry:
        module = next((package for prefix, package in PACKAGES.items() if env_id.startswith(prefix)), "")
    imported = import_module(module)
    # MinAtar registers its ids only when asked to.
    if module == "minatar.gym" and env_id not in gymnasium.registry:
        vars(imported)["register_envs"]()


def registered_digest(env: Any, module: str, entry_points: list[Any]) -> str:
    named = [point.partition(":")[0] for point in entry_points if isinstance(point, str)]
    return source_digest([*map(type, layers(env)), *filter(callable, entry_points)], [module, *named])


class Maker:
    """Imports the task's module, which `make` then needs only to call."""

    def __init__(self, order: dict[str, Any]) -> None:
        self.module, _, self.id = order["id"].rpartition(":")
        register(self.module, self.id)
        spec, self.order, self.keywords = gymnasium.registry.get(self.id), order, as_python(order["keywords"])
        self.is_vector = "vectorization_mode" in self.keywords or bool(spec and not spec.entry_point)
        if order["max_episode_steps"] is not None:
            self.keywords["max_episode_steps"] = order["max_episode_steps"] or -1
        self.parameters = self.explained(parameters_of, self.id)
        for key in [key for key, value in self.keywords.items() if isinstance(value, list)]:
            # TOML has no tuples, and some tasks insist on one.
            parameter = self.parameters.get(key)
            if parameter and (isinstance(parameter.default, tuple) or "tuple" in str(parameter.annotation).lower()):
                self.keywords[key] = tuple(self.keywords[key])

    def make(self) -> Any:
        return self.explained(gymnasium.make, self.id, **{"disable_env_checker": True, **deepcopy(self.keywords)})

    def make_vector(self, copies: int) -> Any:
        if "num_envs" in self.keywords:
            raise Refusal(INVALID, "the option `num_envs` is the hyperparameter `n_envs` here")
        return self.explained(gymnasium.make_vec, self.id, copies, **self.keywords)

    def source_digest(self, env: Any) -> str:
        spec = gymnasium.registry.get(self.id)
        return registered_digest(env, self.module, [spec.entry_point, spec.vector_entry_point] if spec else [])

    def explained(self, function: Any, /, *arguments: Any, **keywords: Any) -> Any:
        try:
            return function(*arguments, **keywords)
        except (gymnasium.error.UnregisteredEnv, gymnasium.error.DeprecatedEnv) as error:
            raise Refusal(INVALID, str(error)) from None
        except gymnasium.error.DependencyNotInstalled as error:
            raise Refusal(UNAVAILABLE, str(error)) from None
        except TypeError as error:
            for key in self.order["keywords"]:
                if f"unexpected keyword argument '{key}'" in str(error):
                    (nearest,) = difflib.get_close_matches(key, [*self.parameters, *self.order["other_options"]], 1, 0)
                    raise Refusal(INVALID, f"unknown option `{key}`; did you mean `{nearest}`?") from None
            raise
