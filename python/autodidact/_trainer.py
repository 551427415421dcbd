from __future__ import annotations

import weakref
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from . import _console, _native
from ._arguments import Logger, agent_arguments, logger_references
from ._callbacks import Callback, adapters
from ._policy import Policy
from ._results import Progress
from ._values import AnyPath, count, counts

if TYPE_CHECKING:
    import gymnasium


class TimeStep(NamedTuple):
    """Where one creature stands, in the order of what Gymnasium's `step` returns. One without a reward starts an episode."""

    observation: Any
    reward: float | None = None
    terminated: bool = False
    truncated: bool = False
    info: Mapping[str, Any] | None = None
    """Numbers to log or to keep under a limit, and any `action_mask`."""


class Trainer:
    """Trains an agent from a loop of your own, with a run's folder, logs and callbacks. Closing it writes a checkpoint.

    Args:
        agent: Such as "ppo" or "dqn".
        observation_space: That of one creature.
        action_space: That of one creature.
        name: What to file the run under.
        background: Learn on another thread, from this many frames at a time, so that `step` only acts. Callbacks then run there.
        extend: Train for this many steps beyond `steps`, which is how to go on with a run that has finished.
        max_members: The most members of a `Sequence`, or of each by its name. The default is 64.
        **settings: Any hyperparameter. `n_envs` is the most creatures that can be alive at once.

    The other arguments are those of `Experiment`.

    >>> env = gymnasium.make("CartPole-v1")
    >>> trainer = autodidact.Trainer("ppo", env.observation_space, env.action_space, n_envs=1, steps=500, quiet=True)
    >>> step = autodidact.TimeStep(env.reset(seed=0)[0])
    >>> while not trainer.is_finished:
    ...     actions = trainer.step({7: step})
    ...     step = autodidact.TimeStep(*env.step(actions[7])) if actions else autodidact.TimeStep(env.reset()[0])
    >>> trainer.checkpoint()
    >>> trainer.progress.steps, trainer.late_frames, trainer.run_dir.is_dir(), trainer.policy().action_space
    (500, 0, True, Discrete(2))
    >>> trainer.close()
    """

    def __init__(
        self,
        agent: str,
        observation_space: gymnasium.Space[Any],
        action_space: gymnasium.Space[Any],
        *,
        name: str = "Creatures",
        background: int | None = None,
        extend: float = 0,
        max_members: int | dict[str, int] | None = None,
        seed: int | None = None,
        steps: float | None = None,
        threads: int | None = None,
        family: str | None = None,
        preset: AnyPath | None = None,
        weights_from: AnyPath | None = None,
        logdir: AnyPath | None = "runs",
        run_dir: AnyPath | None = None,
        resume: bool = False,
        fresh: bool = False,
        stop_at_score: float | None = None,
        save_every: float | None = None,
        checkpoint_every: float | None = None,
        callbacks: Callback | Iterable[Callback] = (),
        logger: Logger | None = None,
        quiet: bool = False,
        **settings: Any,
    ) -> None:
        import gymnasium

        from ._gymnasium.codec import Codec

        for space in (observation_space, action_space):
            if not isinstance(space, gymnasium.Space):
                raise TypeError(f"a trainer takes an observation space and an action space, not {space!r:.80}")
        _console.embed()
        self._codec = Codec(observation_space, action_space, max_members=max_members)
        chosen = agent_arguments(
            Trainer,
            agent,
            settings,
            seed=seed,
            steps=steps,
            threads=threads,
            family=family,
            preset=preset,
            weights_from=weights_from,
        )
        options = counts(background=background, extend=extend, save_every=save_every, checkpoint_every=checkpoint_every)
        folders = {"logdir": logdir, "run_dir": run_dir}
        options |= {key: None if path is None else Path(path).absolute() for key, path in folders.items()}
        options |= {"resume": bool(resume), "fresh": bool(fresh), "quiet": bool(quiet), "stop_at_score": stop_at_score}
        own = list(callbacks) if isinstance(callbacks, Iterable) else [callbacks]
        kept_logger, weak_logger = logger_references(logger)
        self._native = _native.Trainer(self._codec.stand_in(name, []), chosen, options, adapters(own), weak_logger)
        # The last checkpoint needs the callbacks, and waits for a thread that may need the interpreter, which `close` lets go of.
        self._close = weakref.finalize(self, lambda native, *_: native.close(), self._native, own, kept_logger)

    def step(self, creatures: Mapping[int, TimeStep]) -> dict[int, Any]:
        """Takes a time step for each creature, by its id, and gives the action of each whose episode goes on.

        A creature is born with a time step that has no reward. It is then in every frame, up to one that is terminated or
        truncated. A frame that is refused changes nothing.
        """
        ids, states = [count("a creature's id", key) for key in creatures], []
        for key, step in creatures.items():
            if not isinstance(step, tuple) or len(step) != len(TimeStep._fields):
                raise TypeError(f"creature {key} needs a `TimeStep`, not {step!r:.80}")
            observation, reward, terminated, truncated, info = step
            if isinstance(reward, Mapping) or isinstance(truncated, Mapping):
                raise TypeError(f"creature {key} has its `info` in the place of another field; give it as `info=`")
            try:
                outcome = (0.0 if reward is None else reward, bool(terminated), bool(truncated))
                states.append(self._codec.state(observation, None, reward is None, outcome, info))
            except ValueError as error:
                raise ValueError(f"creature {key}: {error}") from None
        acting, actions = self._native.step(ids, b"".join(states))
        return dict(zip(acting, self._codec.actions.decode(actions) if acting else [], strict=True))

    def checkpoint(self) -> None:
        """Writes the model and a checkpoint that has the creatures too. In the first frame after a resume, any creature may be
        left out or born anew."""
        self._native.checkpoint()

    @property
    def progress(self) -> Progress:
        """How far learning has come. In the background that is a little behind the frames."""
        return Progress(*self._native.status()[0])

    @property
    def is_finished(self) -> bool:
        """Whether the budget is spent, or a callback has stopped the run. Creatures then act as in a test."""
        return self._native.status()[1]

    @property
    def late_frames(self) -> int:
        """The frames that have had to wait for learning in the background."""
        return self._native.status()[2]

    @property
    def run_dir(self) -> Path | None:
        """The run's folder, unless it has none."""
        return self._native.run_dir

    def policy(self) -> Policy:
        """A copy of the agent as it is now, which acts and does not learn."""
        return Policy(self._native.policy())

    def close(self) -> None:
        """Writes a checkpoint, and frees the folder."""
        self._close()
        _console.CONSOLE.clear()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
