"""A user's code within the training loop."""

from __future__ import annotations

import weakref
from collections import Counter
from collections.abc import Iterable
from typing import Any

from . import _native
from ._policy import Policy
from ._results import Episode, Evaluation, Progress, evaluation_of

METHODS = ("on_start", "on_episode", "on_update", "on_evaluation", "state_dict", "load_state_dict")


class Control:
    """What a callback can read of a run, and do to it. It can be used until that callback returns.

    >>> class Steering(autodidact.Callback):
    ...     def on_update(self, run):
    ...         run.set_parameter("gravity", (run.parameter("gravity") or 5.0) + 0.1)
    ...         run.log("known", run.logged("train/loss") is not None or run.metric("is_success") is not None)
    ...         if run.progress.steps > 2000:
    ...             self.policy = run.policy()
    ...             run.save_model("early"), run.checkpoint(), run.stop()
    >>> experiment = autodidact.Experiment("ppo", "gymnasium:CartPole-v1", callbacks=Steering(), quiet=True)
    >>> experiment.train().steps < 5000, (experiment.run_dir / "early.safetensors").exists()
    (True, True)
    """

    def __init__(self, native: _native.Control) -> None:
        self._native = native

    @property
    def progress(self) -> Progress:
        """How far training has come. What depends on its times does not resume to the same bits."""
        return Progress(*self._native.progress())

    def policy(self, player: str | None = None) -> Policy:
        """A copy of the agent as it is now. In a game, it is this player's."""
        return Policy(self._native.policy(player))

    def metric(self, name: str) -> float | None:
        """The mean of a number in the environment's `info`, over the ends of the last hundred episodes that had it."""
        return self._native.metric(name)

    def logged(self, name: str) -> float | None:
        """The latest value in the logs under this name, such as `train/loss` or `eval/mean_reward`."""
        return self._native.logged(name)

    def log(self, name: str, value: float) -> None:
        """Logs a number as `custom/NAME`. Each row of the logs has the mean of those since the row before."""
        self._native.log(name, value)

    def save_model(self, name: str) -> None:
        """Writes the model as `NAME.safetensors` in the run's folder."""
        self._native.save_model(name)

    def checkpoint(self) -> None:
        """Writes a checkpoint at the end of this step."""
        self._native.checkpoint()

    def stop(self) -> None:
        """Ends this call of `train` after this step."""
        self._native.stop()

    def set_parameter(self, name: str, value: float) -> None:
        """Sets the training environments' attribute of this name, or calls their method, as each next resets. Checkpoints
        keep the value, and evaluations never get it."""
        self._native.set_parameter(name, value)

    def parameter(self, name: str) -> float | None:
        """The value that was last sent under this name."""
        return self._native.parameter(name)


class Callback:
    """Sees a run as it goes, and steers it. Write the methods that you need.

    An exception stops the run at the end of that step, with a checkpoint, and is then raised by `train`.

    >>> class Counter(autodidact.Callback):
    ...     episodes = 0
    ...     def on_episode(self, run, episode, info):
    ...         self.episodes += 1
    ...     def state_dict(self):
    ...         return {"episodes": self.episodes}
    >>> counter = Counter()
    >>> autodidact.Experiment("ppo", "CartPole-v1", callbacks=counter, quiet=True).train(2000).episodes == counter.episodes
    True
    """

    def on_start(self, run: Control) -> None:
        """Before the first step. A run that is resumed does not call it again."""

    def on_episode(self, run: Control, episode: Episode, info: dict[str, float]) -> None:
        """At the end of a training episode, with the numbers in its last `info`."""

    def on_update(self, run: Control) -> None:
        """After each step in which the agent has updated."""

    def on_evaluation(self, run: Control, evaluation: Evaluation) -> None:
        """After each evaluation of `eval_every`."""

    def state_dict(self) -> dict[str, Any]:
        """Its own state, for checkpoints to keep: plain values, NumPy arrays, and containers of those."""
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Takes that back when a run is resumed. Unless you write it, each key becomes an attribute."""
        vars(self).update(state)


class Adapter:
    """What callback.rs calls."""

    def __init__(self, callback: Callback) -> None:
        if not isinstance(callback, Callback):
            raise TypeError(
                f"a callback must be an instance of a subclass of `autodidact.Callback`, not {callback!r:.80}"
            )
        if unknown := [name for name in dir(callback) if name.startswith("on_") and name not in METHODS]:
            raise TypeError(f"`{unknown[0]}` would never be called; a callback's events are {', '.join(METHODS[:4])}")
        # The collector cannot see what Rust holds, so a strong reference would keep a cycle through the experiment for good.
        self.callback: Callback = weakref.proxy(callback)
        self.methods = [
            name for name in METHODS if getattr(getattr(callback, name), "__func__", 0) is not vars(Callback)[name]
        ]

    def on_start(self, run: _native.Control, _: object) -> None:
        self.callback.on_start(Control(run))

    def on_episode(self, run: _native.Control, details: tuple[float, int, dict[str, float]]) -> None:
        self.callback.on_episode(Control(run), Episode(details[0], details[1]), details[2])

    def on_update(self, run: _native.Control, _: object) -> None:
        self.callback.on_update(Control(run))

    def on_evaluation(self, run: _native.Control, fields: tuple[Any, ...]) -> None:
        self.callback.on_evaluation(Control(run), evaluation_of(fields))

    def save(self) -> str:
        # It imports NumPy, which `import autodidact` does without.
        from ._callback_state import to_json

        return to_json(self.callback.state_dict())

    def restore(self, state: str) -> None:
        from ._callback_state import from_json

        self.callback.load_state_dict(from_json(state))


def adapters(callbacks: Iterable[Callback]) -> list[tuple[str, Adapter]]:
    """Each is known by its class, and a second of one class by its number too. The caller keeps the callbacks alive."""
    named: list[tuple[str, Adapter]] = []
    seen: Counter[str] = Counter()
    for callback in callbacks:
        seen[name := type(callback).__name__] += 1
        named.append((name if seen[name] == 1 else f"{name} {seen[name]}", Adapter(callback)))
    return named
