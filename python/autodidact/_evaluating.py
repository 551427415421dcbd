"""Playing a policy, ours or any function, to score it or to record it."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Mapping
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias

from . import _console, _native
from ._datasets import Dataset, new_dataset
from ._experiment import Environment, Experiment
from ._policy import Policy
from ._results import Evaluation, evaluation_of
from ._source import Sources
from ._values import AnyPath, counts, seed_list

AnyPolicy: TypeAlias = Policy | Experiment | AnyPath | Callable[..., Any]


def evaluate(
    env: Environment,
    policy: AnyPolicy,
    *,
    baseline: AnyPolicy | None = None,
    episodes: int | None = None,
    seed: int | None = None,
    seeds: Iterable[int] | None = None,
    limits: Mapping[str, float] | None = None,
    deterministic: bool = False,
    opponent: AnyPolicy | None = None,
    opening_moves: int = 0,
    env_options: dict[str, Any] | None = None,
    name: str | None = None,
    n_envs: int | None = None,
    processes: bool = False,
    threads: int | None = None,
) -> Evaluation:
    """Plays whole episodes with a policy, and with a baseline on the same episodes.

    Args:
        env: Any that `Experiment` takes. A vector environment is copied, and a policy of ours plays it in batches.
        policy: A `Policy`, an `Experiment`, the path of a model or of a run, "random", or a function from an observation to an
            action. A function plays one episode at a time. If it has a `reset`, or is a method of an object that has one, that is
            called as each episode starts. If it has a parameter `action_mask`, it is given the flags of the legal actions.
        baseline: Another such policy. The result then has `baseline`, and the paired `difference` of the returns.
        episodes: How many to play. The default is 100.
        seed: What the episodes' seeds follow from, as they do in the test of a run with that seed. The default is 0.
        seeds: In place of those two, the exact seed of each episode's `reset`.
        limits: The most that numbers of `info` may be, as a mean over the steps. The default is what the policy was trained under.
        deterministic: Always take the best action. Otherwise a policy acts as in the test of its run.
        opponent: In a game of two, the other player: a policy, "uct:N" or a script of the game. The default is random play.
        opening_moves: In a game, begin with this many random turns.
        n_envs: The episodes that a policy of ours plays side by side.

    The other arguments are those of `Experiment`.

    >>> def rule(observation):
    ...     return int(observation[2] + observation[3] > 0)
    >>> result = autodidact.evaluate("CartPole-v1", rule, baseline="random", seeds=range(20))
    >>> low, high = result.difference.interval
    >>> result.mean > 400, low > 300
    (True, True)
    """
    policies = [policy] if baseline is None else [policy, baseline]
    player = Player(env, [*policies, opponent], env_options, name, processes, threads, n_envs)
    options = episode_arguments(episodes, seed, seeds) | counts(opening_moves=opening_moves)
    options |= {"limits": list((limits or {}).items()), "deterministic": bool(deterministic)}
    own, *others = player.play(options, None)
    return dataclasses.replace(own, baseline=others[0]) if others else own


def record(
    env: Environment,
    policy: AnyPolicy,
    folder: AnyPath | None = None,
    *,
    episodes: int | None = None,
    seed: int | None = None,
    seeds: Iterable[int] | None = None,
    deterministic: bool = False,
    env_options: dict[str, Any] | None = None,
    name: str | None = None,
    n_envs: int | None = None,
) -> Dataset:
    """Plays whole episodes with a policy, and writes them as a dataset for `imitate` or for `Experiment(dataset=...)`.

    Args:
        folder: One that is empty or not yet there, and keeps what was played before any failure. The default is one under
            `runs/datasets`, named after its contents.
        seed: The default is 1,000,000, so that a clone is not later scored on the episodes that it has learned from.

    The other arguments are those of `evaluate`.

    >>> dataset = autodidact.record("Pendulum-v1", lambda observation: [-0.2 * observation[2]], episodes=3)
    >>> dataset.episodes, dataset.steps
    (3, 600)
    """
    player = Player(env, [policy, None], env_options, name, False, None, n_envs)
    options = episode_arguments(episodes, 1_000_000 if seed is None and seeds is None else seed, seeds)
    options |= {"limits": [], "deterministic": bool(deterministic), "opening_moves": 0}
    return new_dataset(folder, lambda path: len(player.play(options, path)[0].episodes))


def episode_arguments(episodes: int | None, seed: int | None, seeds: Iterable[int] | None) -> dict[str, Any]:
    if seeds is not None and (episodes is not None or seed is not None):
        raise TypeError("`seeds` has one seed for each episode, so it cannot go with `episodes` or `seed`")
    given = counts(episodes=100 if episodes is None else episodes, seed=seed or 0)
    return given | {"seeds": None if seeds is None else seed_list(seeds)}


class Player:
    """An environment, and the policies that are to play it. The last of `policies` is the opponent, or None."""

    def __init__(
        self,
        env: Environment,
        policies: list[AnyPolicy | None],
        env_options: dict[str, Any] | None,
        name: str | None,
        processes: bool,
        threads: int | None,
        n_envs: int | None,
    ) -> None:
        if isinstance(env, (Policy, Experiment)) or hasattr(policies[0], "reset") and hasattr(policies[0], "step"):
            raise TypeError("the environment comes first, and then the policy")
        # A function may remember its episode, so it must see no other in between.
        has_function = any(map(callable, policies))
        self.sources = Sources(copies=True)
        self.task = self.sources.task(env, env_options or {}, name, processes and not has_function)
        self.players = list(map(self.native_player, policies[:-1]))
        self.options = counts(threads=threads, n_envs=self.sources.n_envs if n_envs is None else n_envs)
        self.options |= {"threads": 1, "n_envs": 1} if has_function else {}
        self.options["opponent"] = None if policies[-1] is None else self.native_player(policies[-1])

    def native_player(self, policy: AnyPolicy | None) -> Any:
        if isinstance(policy, (Policy, Experiment)):
            return (policy.policy() if isinstance(policy, Experiment) else policy)._native
        if isinstance(policy, (str, PathLike)):
            return policy
        if not callable(policy) or isinstance(policy, type):
            advice = "; for a model of another library, give `lambda observation: model.predict(observation)[0]`"
            raise TypeError(
                f"a policy is one of ours, a model's path or a function of an observation, not {policy!r:.80}"
                + (advice if hasattr(policy, "predict") else "")
            )
        from ._gymnasium.functions import FunctionPolicy

        return FunctionPolicy(policy, self.sources.all[0], self.task)

    def play(self, options: dict[str, Any], folder: Path | None) -> list[Evaluation]:
        with _console.interruptible():
            return list(map(evaluation_of, _native.evaluate(self.task, self.players, options | self.options, folder)))
