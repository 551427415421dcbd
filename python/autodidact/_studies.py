"""Many runs: sweeps, and searches for settings."""

from __future__ import annotations

import tomllib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from . import _console, _native
from ._arguments import agent_arguments, monitoring_arguments
from ._experiment import Environment
from ._reports import table_of
from ._results import Table
from ._source import Sources
from ._values import AnyPath, as_toml, counts, seed_list


@dataclass(frozen=True)
class Study:
    """The runs of a `sweep`. Iterating over it gives their folders, which `report`, `evaluate`, `history` and `load` take."""

    table: Table
    """A row for each run: `environment`, `agent`, each setting of the grid, `seed`, `test_mean`, `training_mean`, `keeps_limits`
    and `run_dir`. Each seed is tested on episodes of its own, so choose among the runs by `evaluate`."""

    def __iter__(self) -> Iterator[Path]:
        return iter(self.table["run_dir"])


@dataclass(frozen=True)
class Tuning:
    """What `tune` has found: the winner's `settings`, a `preset` file of them, and a `table` of all the candidates. `score` is
    the winner's on fresh seeds, and `starting_score` is that of the settings which the search began with."""

    settings: dict[str, Any]
    """The winner's values of the settings that were searched."""
    preset: Path
    """A file with all its settings, for `Experiment(preset=...)`."""
    score: float | None
    """Its mean score on fresh seeds. Being chosen has flattered the one in `table`."""
    starting_score: float | None
    """That of the settings which the search started from, on those same seeds."""
    table: Table = field(repr=False)
    """A row for each candidate, the best first: its settings, `score`, `broken_limits` and `pruned_at`."""


def sweep(
    agents: str | Iterable[str],
    envs: Environment | list[Environment] | dict[str, Environment],
    *,
    seeds: Iterable[int] = (0,),
    grid: Mapping[str, Iterable[Any]] | None = None,
    steps: float | None = None,
    test_episodes: int = 100,
    jobs: int | None = None,
    env_options: dict[str, Any] | None = None,
    processes: bool = False,
    threads: int | None = None,
    family: str | None = None,
    preset: AnyPath | None = None,
    weights_from: AnyPath | None = None,
    dataset: AnyPath | None = None,
    logdir: AnyPath = "runs",
    eval_every: float | None = None,
    eval_episodes: int = 10,
    eval_env: Environment | None = None,
    eval_env_options: dict[str, Any] | None = None,
    stop_at_score: float | None = None,
    stop_without_improvement: int | None = None,
    quiet: bool = False,
    **settings: Any,
) -> Study:
    """Trains and tests every combination of agents, environments, settings and seeds. Calling it again does only what is unfinished.

    A run that fails does not stop the others. Its error is raised at the end.

    Args:
        agents: One name or several.
        envs: Any environment that `Experiment` takes, a list of them, or a dictionary that gives your own their names.
        seeds: A run is made for each.
        grid: For each setting, the values to try.
        test_episodes: The episodes of each run's final test.
        jobs: How many runs go on at once. The default is the number of cores. Python environments share one interpreter and gain
            little, so for them it is 1, unless `processes=True`.

    The other arguments are those of `Experiment`.

    >>> study = autodidact.sweep("ppo", "CartPole-v1", seeds=[1, 2], grid={"epochs": [1, 4]}, steps=5000, quiet=True)
    >>> study.table["seed"], study.table["epochs"]
    ([1, 1, 2, 2], [1, 4, 1, 4])
    """
    chosen = [
        agent_arguments(
            sweep,
            agent,
            settings,
            steps=steps,
            family=family,
            preset=preset,
            weights_from=weights_from,
            dataset=dataset,
        )
        for agent in (agents if isinstance(agents, Iterable) and not isinstance(agents, str) else [agents])
    ]
    lists = [(key, listed(key, values)) for key, values in (grid or {}).items()]
    monitoring = monitoring_arguments(
        stop_at_score,
        eval_every=eval_every,
        eval_episodes=eval_episodes,
        stop_without_improvement=stop_without_improvement,
    )
    runner = Runner(envs, env_options, eval_env, eval_env_options, processes, preset)
    options = runner.options(logdir, jobs, threads, test_episodes, quiet) | {"monitoring": monitoring}
    with _console.interruptible():
        runs = _native.sweep(chosen, lists, seed_list(seeds), options)
    rows = [
        {"environment": environment, "agent": agent, **values_of(varied), "seed": seed}
        | {"test_mean": test, "training_mean": training, "keeps_limits": keeps_limits, "run_dir": folder}
        for environment, agent, varied, seed, folder, test, training, keeps_limits in runs
    ]
    return Study(table_of(rows))


def tune(
    agent: str,
    env: Environment | dict[str, Environment],
    space: Mapping[str, str | Iterable[Any]],
    *,
    metric: str | None = None,
    lowest: bool = False,
    population: int = 12,
    generations: int = 4,
    scoring_seeds: int = 3,
    check_seeds: int = 5,
    method: str = "genetic",
    pruning: bool = True,
    seed: int = 0,
    steps: float | None = None,
    test_episodes: int = 100,
    jobs: int | None = None,
    env_options: dict[str, Any] | None = None,
    processes: bool = False,
    threads: int | None = None,
    family: str | None = None,
    preset: AnyPath | None = None,
    weights_from: AnyPath | None = None,
    dataset: AnyPath | None = None,
    logdir: AnyPath = "runs",
    eval_env: Environment | None = None,
    eval_env_options: dict[str, Any] | None = None,
    quiet: bool = False,
    **settings: Any,
) -> Tuning:
    """Searches for the settings with the best final test, and checks the winner on fresh seeds. Calling it again goes on.

    Args:
        space: For each setting, a list of values, or a range as "uniform(0.8, 1)" or "log(1e-5, 1e-2)".
        metric: What to aim at in place of the return, as `report` takes it.
        lowest: Count the lowest score as the best.
        population: The new candidates of each generation.
        generations: The first is random. The later ones are bred from the best so far, unless `method` is "random".
        scoring_seeds: The runs that score each candidate.
        check_seeds: The runs that check the winner, and as many for the settings that it started from.
        pruning: Stop the worse half of the candidates a third of the way. None is stopped under a metric or a limit.
        seed: That of the search.

    The other arguments are those of `sweep`.

    >>> space, small = {"learning_rate": [1e-7, 1e-3]}, {"generations": 1, "scoring_seeds": 1, "check_seeds": 1}
    >>> autodidact.tune("ppo", "CartPole-v1", space, steps=20_000, quiet=True, **small).settings
    {'learning_rate': 0.001}
    """
    chosen = agent_arguments(
        tune, agent, settings, steps=steps, family=family, preset=preset, weights_from=weights_from, dataset=dataset
    )
    for key, values in space.items():
        if isinstance(values, tuple) and len(values) == 2 and not isinstance(values[0], Iterable):
            raise TypeError(
                f'`{key}` is {values}; write {list(values)} for those two values, or "uniform{values}" for a range'
            )
    search = counts(
        population=population, generations=generations, scoring_seeds=scoring_seeds, check_seeds=check_seeds, seed=seed
    )
    search |= {"metric": metric, "lowest": bool(lowest), "method": method, "pruning": bool(pruning)}
    search["space"] = [
        (key, values if isinstance(values, str) else listed(key, values)) for key, values in space.items()
    ]
    runner = Runner(env, env_options, eval_env, eval_env_options, processes, preset)
    monitoring = monitoring_arguments(None, eval_every=None, eval_episodes=1, stop_without_improvement=None)
    options = runner.options(logdir, jobs, threads, test_episodes, quiet) | {"monitoring": monitoring}
    with _console.interruptible():
        file, (winner, start, *candidates) = _native.tune(chosen, search, options)
    rows = [
        values_of(varied) | {"score": mean, "broken_limits": broken_limits, "pruned_at": pruned_at}
        for varied, mean, broken_limits, pruned_at in candidates
    ]
    return Tuning(values_of(winner[0]), file, winner[1], start[1], table_of(rows))


class Runner:
    """Keeps the environments of a study alive."""

    def __init__(
        self,
        envs: Any,
        env_options: dict[str, Any] | None,
        eval_env: Environment | None,
        eval_env_options: dict[str, Any] | None,
        processes: bool,
        preset: AnyPath | None,
    ) -> None:
        each = envs if isinstance(envs, (list, tuple)) else [envs]
        named = list(envs.items()) if isinstance(envs, Mapping) else [(None, env) for env in each]
        if any(isinstance(env, str) and env.lower() == "dataset" for _, env in named):
            raise ValueError('a study scores its runs by playing, so it needs an environment in place of "dataset"')
        self.sources = [Sources(copies=True) for _ in named]
        self.environments = [
            (
                sources.task(env, env_options or {}, name, processes, preset),
                sources.eval_task((env, env_options, name), eval_env, eval_env_options, processes, preset),
                sources.n_envs,
            )
            for sources, (name, env) in zip(self.sources, named, strict=True)
        ]

    def options(
        self, logdir: AnyPath, jobs: int | None, threads: int | None, test_episodes: int, quiet: bool
    ) -> dict[str, Any]:
        if logdir is None:
            raise TypeError("a study's results are in its runs' folders, so `logdir` cannot be None")
        if jobs is None and any(sources.all[0].is_in_interpreter for sources in self.sources):
            jobs = 1
        options = {"environments": self.environments, "logdir": Path(logdir).absolute(), "quiet": bool(quiet)}
        return options | counts(jobs=jobs, threads=threads, test_episodes=test_episodes)


def listed(key: str, values: Any) -> list[str]:
    if isinstance(values, (str, Mapping)) or not isinstance(values, Iterable):
        raise TypeError(f"`{key}` needs a list of the values to try, not {values!r:.80}")
    return list(map(as_toml, values))


def values_of(settings: list[str]) -> dict[str, Any]:
    values = {}
    for key, _, text in (setting.partition("=") for setting in settings):
        try:
            values[key] = tomllib.loads(f"value={text}")["value"]
        except tomllib.TOMLDecodeError:
            # A list that was given as text may have bare words.
            values[key] = text
    return values
