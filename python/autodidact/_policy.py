from __future__ import annotations

import itertools
import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

from . import _console, _native
from ._values import AnyPath, count

if TYPE_CHECKING:
    import gymnasium
    from numpy.typing import NDArray


class State:
    """The memory and the stacked frames of each row of a batch. `Policy.predict` moves it on in place."""

    def __init__(self, policy: Policy, actor: _native.Actor, rows: int) -> None:
        self._policy, self._actor, self._rows = policy, actor, rows


class Policy:
    """A trained agent that only acts. It takes observations as the environment gives them, does all its own preprocessing,
    and gives actions as the environment takes them. `load`, `Experiment.policy` and `from_sb3` make one."""

    def __init__(self, native: _native.Policy) -> None:
        from ._gymnasium.codec import Codec

        self._native, self._task, self._remembers = native, json.loads(native.task()), native.remembers()
        self._codec = Codec.of_task(self._task)
        self.seed(0)

    @property
    def environment_name(self) -> str:
        """What it was trained on."""
        return str(self._task["environment"])

    @property
    def observation_space(self) -> gymnasium.Space[Any]:
        """The observations that it takes. An image's channels may come first or last."""
        space: gymnasium.Space[Any] = self._codec.observations.space
        return space

    @property
    def action_space(self) -> gymnasium.Space[Any]:
        """The actions that it gives."""
        space: gymnasium.Space[Any] = self._codec.actions.space
        return space

    def seed(self, seed: int) -> None:
        """Starts the random choices of `predict` again from a seed."""
        self._seeds = itertools.count(count("seed", seed))
        self._actor = self._native.actor(next(self._seeds))

    def act(self, observation: Any, action_mask: Any = None) -> Any:
        """The best action for the episode's next observation."""
        return self._codec.actions.decode(self._native.act(self._codec.state(observation, action_mask, False)))[0]

    def reset(self) -> None:
        """Makes the next observation of `act` the first of an episode, so that no earlier one is stacked or remembered."""
        self._native.reset()

    def predict(
        self,
        observation: Any,
        state: State | None = None,
        episode_start: Any = None,
        deterministic: bool = False,
        action_masks: Any = None,
    ) -> tuple[Any, State | None]:
        """The action for one observation or the actions for a batch, and the next state, as Stable-Baselines3 has it.

        Args:
            observation: One, or a batch.
            state: What the last call gave, if the policy is recurrent or stacks frames. None starts new episodes.
            episode_start: For each row, whether its observation is an episode's first.
            deterministic: Take the best action, as an exported or converted policy always does. Otherwise a stochastic
                policy is sampled, and a Q-learner has its `test_exploration`.
            action_masks: For each row, which discrete actions may be taken.
        """
        states, rows = self._codec.states(observation, action_masks, episode_start)
        state = self._state(state, rows or 1)
        actions = (state._actor if state else self._actor).act(states, bool(deterministic))
        return self._codec.batch_of_actions(actions, rows), state

    def probabilities(self, observation: Any, state: State | None = None, action_masks: Any = None) -> NDArray[Any]:
        """The probability of each discrete action, which is 0 for an illegal one. The state stays as it is."""
        return self._ask("probabilities", observation, state, action_masks)

    def action_values(self, observation: Any, state: State | None = None, action_masks: Any = None) -> NDArray[Any]:
        """The Q-value of each discrete action, in the units of the task's rewards. It is -inf for an illegal one."""
        return self._ask("action_values", observation, state, action_masks)

    def values(self, observation: Any, state: State | None = None, action_masks: Any = None) -> NDArray[Any]:
        """The value of each observation, in the units of the task's rewards."""
        return self._ask("values", observation, state, action_masks)

    def export(self, path: AnyPath, action_mask: bool = False) -> None:
        """Writes the actor alone: as .safetensors for Rust's `Policy` and WebAssembly, or as .onnx. `action_mask` gives the
        ONNX graph an input for the mask."""
        suffix = Path(path).suffix.lower()
        if suffix not in (".safetensors", ".onnx"):
            raise ValueError(f"{path} must end in .safetensors or .onnx")
        self._native.export(path, suffix == ".onnx", bool(action_mask))

    def _state(self, state: State | None, rows: int) -> State | None:
        if not self._remembers:
            return None
        if state is None:
            return State(self, self._native.actor(next(self._seeds)), rows)
        if not isinstance(state, State) or state._policy is not self:
            raise TypeError("`state` must be None, or what this policy's `predict` last gave")
        if state._rows != rows:
            raise ValueError(f"the state is of {state._rows} episodes, and there are {rows} observations")
        return state

    def _ask(self, question: str, observation: Any, state: State | None, action_masks: Any) -> NDArray[Any]:
        states, rows = self._codec.states(observation, action_masks, None)
        state = self._state(state, rows or 1)
        return self._codec.array(getattr(state._actor if state else self._actor, question)(states), rows)

    def __repr__(self) -> str:
        return f"<autodidact.Policy for {self.environment_name}>"


def load(path: AnyPath, player: str | None = None) -> Policy:
    """Reads a model, a run's folder or an exported policy, whether Python, Rust or the command line wrote it.

    In a game whose players have an agent each, `player` says whose. The default is the first's.
    """
    _console.embed()
    return Policy(_native.Policy.load(path, player))
