from __future__ import annotations

import tomllib
import weakref
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, Self, TypeAlias

from . import _console, _native
from ._arguments import Logger, agent_arguments, logger_references, monitoring_arguments
from ._callbacks import Callback, adapters
from ._policy import Policy
from ._reports import history
from ._results import Evaluation, Progress, Table, evaluation_of
from ._source import Sources
from ._values import AnyPath, count

if TYPE_CHECKING:
    import gymnasium


class Game(Protocol):
    """One of PettingZoo's, of either API."""

    possible_agents: Any


Made: TypeAlias = "gymnasium.Env[Any, Any] | gymnasium.vector.VectorEnv[Any, Any, Any]"
Environment: TypeAlias = "str | Made | Game | Callable[..., Made | Game]"

# A notebook's cell that is run again makes its new experiment while the old one still has the folder.
OPEN: weakref.WeakSet[Experiment] = weakref.WeakSet()


class Experiment:
    """Trains an agent on an environment, tests it, and records both in a folder.

    On a built-in environment, a script that is started again goes on with its run. On any other it starts a new one, unless it
    passes `resume=True` or a `run_dir`. Budgets add up from the start of the run, so a resumed script passes over the calls of
    `train` that it has finished.

    Args:
        agent: Such as "ppo", "dqn" or "sac", whose family of presets follows from the environment's spaces. Or "auto", which
            chooses an agent and its numbers for a budget of `steps` or `minutes`.
        env: A name, built in or Gymnasium's; a function or a class that makes a Gymnasium environment; an environment, which
            is copied for each use; or a vector environment, which training steps itself. Or a PettingZoo game, in any of
            the first three ways. With "dataset", "iql" learns from `dataset` and needs no environment.
        seed: That of the whole run. The default is 0.
        steps: The budget, over which schedules run. The default is the preset's.
        env_options: Keyword arguments of the environment, and options such as `max_episode_steps`.
        name: What to file an environment of your own under. The default is its id or its class.
        processes: Run Python environments in a process for each thread, which pays for heavy ones.
        threads: The most threads. The default is the number of cores, up to eight.
        family: "atari", "pixels", "classic_control", "continuous" or "robotics", in place of the one that the spaces suggest.
        preset: A TOML file of settings to lay over the preset's.
        weights_from: A model, or a run's folder, to start from. Its settings come with it, but for those that you give.
        replay_from: The folder of a run on the same task, whose replay buffer an off-policy agent starts with.
        dataset: Episodes for an off-policy agent's replay buffer to start with. "iql" learns from them alone.
        logdir: The folder under which the run's own is made. With None, nothing is written.
        run_dir: The run's own folder, exactly. A run that is there goes on.
        resume: Go on with the latest run that has these settings, if there is one.
        fresh: Start again. An earlier run in the folder is moved aside, and never deleted.
        writers: The logs to write.
        eval_every: Evaluate every so many steps, and keep the best model.
        eval_episodes: The episodes of each such evaluation.
        eval_env: The environment of evaluations and tests, if it is not more of `env`.
        eval_env_options: Its options. Without `eval_env` they are laid over `env_options`.
        stop_at_score: Stop at this mean return: of an evaluation, or without those of the last 100 episodes.
        stop_without_improvement: Stop after this many evaluations in a row with no new best mean.
        save_every: Keep a numbered model every so many steps.
        checkpoint_every: Write a checkpoint every so many steps, as well as every five minutes and at the end.
        callbacks: One `Callback`, or several.
        logger: A function that is given each row of the logs, as a dictionary, and its step. `mlflow.log_metrics` and `wandb.log` are such.
        quiet: Print no progress, which otherwise goes to `sys.stderr`. Warnings go through `warnings.warn` either way.
        **settings: Any hyperparameter or preprocessing setting, such as `learning_rate=3e-4`. `autodidact list AGENT` has them.

    >>> with autodidact.Experiment("ppo", "CartPole-v1", steps=20_000, learning_rate=1e-3, quiet=True) as experiment:
    ...     progress = experiment.train()
    ...     test, faults, curve = experiment.test(10), experiment.diagnose(), experiment.history()
    >>> test.mean > 100, experiment.settings["learning_rate"], experiment.explanation
    (True, 0.001, None)
    >>> experiment.save("cartpole.safetensors")
    >>> experiment.policy().action_space
    Discrete(2)
    >>> longer = autodidact.Experiment.resume(experiment.run_dir, steps=30_000, quiet=True)
    >>> longer.train().steps >= 30_000
    True
    >>> longer.close()
    """

    def __init__(
        self,
        agent: str,
        env: Environment,
        *,
        seed: int | None = None,
        steps: float | None = None,
        env_options: dict[str, Any] | None = None,
        name: str | None = None,
        processes: bool = False,
        threads: int | None = None,
        family: str | None = None,
        preset: AnyPath | None = None,
        weights_from: AnyPath | None = None,
        replay_from: AnyPath | None = None,
        dataset: AnyPath | None = None,
        logdir: AnyPath | None = "runs",
        run_dir: AnyPath | None = None,
        resume: bool = False,
        fresh: bool = False,
        writers: Iterable[str] = ("tensorboard", "csv"),
        eval_every: float | None = None,
        eval_episodes: int = 10,
        eval_env: Environment | None = None,
        eval_env_options: dict[str, Any] | None = None,
        stop_at_score: float | None = None,
        stop_without_improvement: int | None = None,
        save_every: float | None = None,
        checkpoint_every: float | None = None,
        callbacks: Callback | Iterable[Callback] = (),
        logger: Logger | None = None,
        quiet: bool = False,
        **settings: Any,
    ) -> None:
        chosen = agent_arguments(
            Experiment,
            agent,
            settings,
            seed=seed,
            steps=steps,
            threads=threads,
            family=family,
            preset=preset,
            weights_from=weights_from,
            replay_from=replay_from,
            dataset=dataset,
        )
        self._sources = Sources()
        if isinstance(env, str) and env.lower() == "dataset":
            if dataset is None or env_options:
                raise ValueError('the environment "dataset" needs `dataset=FOLDER`, and takes no `env_options`')
            _console.embed()
            task, n_envs = _native.dataset_task(dataset), None
        else:
            task = self._sources.task(env, env_options or {}, name, processes, preset)
            n_envs = self._sources.n_envs
        eval_task = self._sources.eval_task((env, env_options, name), eval_env, eval_env_options, processes, preset)
        if n_envs and "n_envs" not in settings:
            chosen["settings"].append(f"n_envs={n_envs}")
        monitoring = monitoring_arguments(
            stop_at_score,
            eval_every=eval_every,
            eval_episodes=eval_episodes,
            stop_without_improvement=stop_without_improvement,
            save_every=save_every,
            checkpoint_every=checkpoint_every,
        )
        options: dict[str, Any] = {"resume": bool(resume), "fresh": bool(fresh), "monitoring": monitoring}
        # The program may change its working folder while the run goes on.
        folders = {"logdir": logdir, "run_dir": run_dir}
        options |= {key: None if path is None else Path(path).absolute() for key, path in folders.items()}
        options["writers"] = [writers] if isinstance(writers, str) else list(writers)
        self._build(_native.Builder(task, chosen, options), eval_task, callbacks, logger, quiet)

    @classmethod
    def resume(
        cls,
        run_dir: AnyPath,
        env: Environment | None = None,
        *,
        steps: float | None = None,
        env_options: dict[str, Any] | None = None,
        processes: bool = False,
        threads: int | None = None,
        eval_env: Environment | None = None,
        eval_env_options: dict[str, Any] | None = None,
        callbacks: Callback | Iterable[Callback] = (),
        logger: Logger | None = None,
        quiet: bool = False,
    ) -> Self:
        """Goes on with the run in a folder, under the settings that it stored. `train()` then finishes its budget, or `steps`.

        A larger `steps` extends the run: its finished model is kept, and its schedules stretch to the new end.
        An environment that was not given by its name must be given again, and so must callbacks and a logger.
        """
        self = cls.__new__(cls)
        self._sources = Sources()
        run = _native.SavedRun(Path(run_dir).absolute(), count("steps", steps), count("threads", threads))
        name, stored = run.environment()
        if env is not None:
            task = self._sources.task(env, env_options or {}, None if isinstance(env, str) else name, processes)
        elif stand_in := run.dataset_task():
            _console.embed()
            task = stand_in
        elif stored is not None:
            task = self._sources.task(name, env_options or {}, None, processes, stored=stored)
        else:
            raise ValueError(
                f"the run in {run_dir} is on an environment of its program's own, `{name}`; give it as `env`, with its "
                "`env_options`"
            )
        eval_task = None if eval_env is None else self._sources.task(eval_env, eval_env_options or {}, None, processes)
        self._build(run.resume(task), eval_task, callbacks, logger, quiet)
        return self

    def _build(
        self,
        builder: _native.Builder,
        eval_task: _native.Task | None,
        callbacks: Callback | Iterable[Callback],
        logger: Logger | None,
        quiet: bool,
    ) -> None:
        self._callbacks = list(callbacks) if isinstance(callbacks, Iterable) else [callbacks]
        named, folder = adapters(self._callbacks), builder.folder()
        self._logger, weak_logger = logger_references(logger)
        for earlier in list(OPEN):
            if folder and earlier.run_dir and earlier.run_dir.resolve() == folder.resolve():
                earlier.close()
        self._native = builder.build(eval_task, named, weak_logger, bool(quiet))
        OPEN.add(self)

    @property
    def run_dir(self) -> Path | None:
        """The run's folder, unless it has none."""
        return self._native.run_dir()

    def train(self, steps: float | None = None) -> Progress:
        """Trains for this many more steps, or to the end of the budget, and saves the model and a checkpoint.

        A call that passes the budget raises it, and schedules stretch to the new end. Ctrl-C saves the run too, and raises
        `KeyboardInterrupt`. SIGTERM and SIGHUP save it before they end the process.
        """
        with _console.interruptible():
            return Progress(*self._native.train(count("steps", steps)))

    def test(self, episodes: int = 100) -> Evaluation:
        """Plays whole episodes with the agent as it is now, on environments of their own. Training is not disturbed."""
        with _console.interruptible():
            return evaluation_of(self._native.test(count("episodes", episodes)))

    def history(self, episodes: bool = False) -> Table:
        """The run's logs as a table, as `autodidact.history` gives them."""
        if self.run_dir is None:
            raise ValueError("a run with `logdir=None` keeps no history; a `logger` is given its rows")
        return history(self.run_dir, episodes)

    def diagnose(self) -> dict[str, str]:
        """The known faults that the run's logs and its last test match: each one's name, and what was seen and what to try."""
        return dict(self._native.diagnose())

    def save(self, path: AnyPath) -> None:
        """Writes the model, for `load`, Rust or the command line. It refuses to replace one of a run's own files."""
        self._native.save(path)

    def policy(self, player: str | None = None) -> Policy:
        """A copy of the agent as it is now, which acts and does not learn. In a game, name the player."""
        return Policy(self._native.policy(player))

    @property
    def explanation(self) -> str | None:
        """For "auto", which agent it has chosen, and how that compares with random play and with the others."""
        return self._native.explanation()

    @property
    def settings(self) -> dict[str, Any]:
        """Every hyperparameter and preprocessing setting, as resolved for this environment."""
        return tomllib.loads(self._native.config())

    def close(self) -> None:
        """Closes the environments and frees the folder. `save` and `policy` still work."""
        self._native.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
