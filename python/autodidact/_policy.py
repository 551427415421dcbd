from __future__ import annotations

import json
import zlib
from functools import cached_property
from typing import TYPE_CHECKING, Any

from . import _console, _native
from ._values import AnyPath, count

if TYPE_CHECKING:
    import gymnasium
    from numpy.typing import NDArray


class State:
    """The memory and the stacked frames of each row of a batch. `Policy.predict` moves it on in place, and a copy or a pickle
    of it goes on by itself."""

    def __init__(self, policy_checksum: int, rows: int, episodes: _native.Actor | bytes) -> None:
        # A copy holds bytes until a policy is given it, so that a pickle has no weights.
        self._policy_checksum, self._rows, self._episodes = policy_checksum, rows, episodes

    def __reduce__(self) -> tuple[type[State], tuple[int, int, bytes]]:
        saved = self._episodes if isinstance(self._episodes, bytes) else self._episodes.save_episodes()
        return State, (self._policy_checksum, self._rows, saved)


class Policy:
    """A trained agent that only acts. It takes observations as the environment gives them, does all its own preprocessing,
    and gives actions as the environment takes them. `load`, `Experiment.policy` and `from_sb3` make one.

    A copy or a pickle has the same weights, random state and episode of `act`, and goes on by itself.

    >>> policy = autodidact.Experiment("dqn", "CartPole-v1", logdir=None, quiet=True).policy()
    >>> policy.environment_name, policy.observation_space.shape
    ('CartPole-v1', (4,))
    >>> policy.reset(), policy.act([0.0, 0.1, 0.02, -0.3]) in policy.action_space
    (None, True)
    >>> policy.seed(1)
    >>> batch = numpy.zeros((5, 4), numpy.float32)
    >>> actions, state = policy.predict(batch, deterministic=True)
    >>> actions.shape, policy.probabilities(batch).shape, policy.action_values(batch).shape, policy.values(batch).shape
    ((5,), (5, 2), (5, 2), (5,))
    >>> policy.export("policy.onnx")
    """

    def __init__(self, native: _native.Policy) -> None:
        from ._gymnasium.codec import Codec

        self._native, self._task, self._remembers = native, json.loads(native.task()), native.remembers()
        self._codec, self._needs_mask = Codec.of_task(self._task), native.needs_mask()
        self._is_acting = False
        self.seed(0)

    @property
    def environment_name(self) -> str:
        """What it was trained on."""
        return str(self._task["environment"])

    @property
    def observation_space(self) -> gymnasium.Space[Any]:
        """The observations that it takes. An image's channels may come first or last, and privileged parts are not needed."""
        space: gymnasium.Space[Any] = self._codec.privileged.deployed_space(self._codec.observations.space)
        return space

    @property
    def action_space(self) -> gymnasium.Space[Any]:
        """The actions that it gives."""
        space: gymnasium.Space[Any] = self._codec.actions.space
        return space

    def seed(self, seed: int) -> None:
        """Starts the random choices of `predict` again from a seed."""
        self._last_seed: int = count("seed", seed)
        self._actor = self._native.actor(self._last_seed)
        # Whether `predict` has started episodes, and has not been given a state since.
        self._awaits_state = False

    def act(self, observation: Any, action_mask: Any = None) -> Any:
        """The best action for the episode's next observation. A policy that was trained with masks needs `action_mask`."""
        self._check_mask("action_mask", observation, action_mask)
        action = self._native.act(self._codec.state(observation, action_mask, False))
        self._is_acting = True
        return self._codec.actions.decode(action)[0]

    def reset(self) -> None:
        """Makes the next observation of `act` the first of an episode, so that no earlier one is stacked or remembered."""
        self._native.reset()
        self._is_acting = self._awaits_state = False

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
            state: What the last call gave, if the policy is recurrent or stacks frames. None starts new episodes, and
                is an error where the last call started some and its state was dropped, unless `episode_start` is true.
            episode_start: For each row, whether its observation is an episode's first.
            deterministic: Take the best action, as an exported or converted policy always does. Otherwise a stochastic
                policy is sampled, and a Q-learner has its `test_exploration`.
            action_masks: For each row, which discrete actions may be taken. A policy that was trained with masks needs them.
        """
        states, rows = self._states(observation, state, episode_start, action_masks, self._awaits_state)
        actor = self._actor_of(state, rows or 1, self._last_seed + 1)
        actions = self._codec.batch_of_actions(actor.act(states, bool(deterministic)), rows)
        if not self._remembers:
            return actions, None
        self._awaits_state = state is None
        if state is None:
            self._last_seed += 1
            state = State(self._checksum, rows or 1, actor)
        return actions, state

    def probabilities(
        self, observation: Any, state: State | None = None, action_masks: Any = None, episode_start: Any = None
    ) -> NDArray[Any]:
        """The probability of each discrete action, which is 0 for an illegal one. The state stays as it is."""
        return self._ask("probabilities", observation, state, episode_start, action_masks)

    def action_values(
        self, observation: Any, state: State | None = None, action_masks: Any = None, episode_start: Any = None
    ) -> NDArray[Any]:
        """The Q-value of each discrete action, in the units of the task's rewards. It is -inf for an illegal one."""
        return self._ask("action_values", observation, state, episode_start, action_masks)

    def values(
        self, observation: Any, state: State | None = None, action_masks: Any = None, episode_start: Any = None
    ) -> NDArray[Any]:
        """The value of each observation, in the units of the task's rewards."""
        return self._ask("values", observation, state, episode_start, action_masks)

    def export(self, path: AnyPath, action_mask: bool = False) -> None:
        """Writes the actor alone, as .safetensors for Rust's `Policy` and WebAssembly, as .onnx, as .c with its header, or as .bin
        for `autodidact-runtime`. It takes and gives the task's own values. The ONNX graph has an input for the mask if training had
        masks, or with `action_mask`."""
        self._native.export(path, bool(action_mask))

    def _check_mask(self, argument: str, observation: Any, mask: Any) -> None:
        if self._needs_mask and not self._codec.has_mask(observation, mask):
            raise ValueError(
                "this policy was trained with action masks, and would take illegal actions without one; give "
                f"`{argument}`, with every flag true if every action is legal"
            )

    def _states(
        self, observation: Any, state: State | None, starts: Any, masks: Any, is_under_way: bool
    ) -> tuple[bytes, int | None]:
        """`is_under_way` is what to assume of the episodes if `starts` does not say."""
        self._check_mask("action_masks", observation, masks)
        encoded = self._codec.states(observation, masks, starts)
        if starts is not None:
            is_under_way = not self._codec.all_set(starts)
        if self._remembers and state is None and is_under_way:
            raise ValueError(
                "this policy remembers an episode's earlier steps, and `state` is None in the middle of one; write "
                "`action, state = policy.predict(observation, state)`, or give `episode_start=True` for a new episode"
            )
        return encoded

    def _actor_of(self, state: State | None, rows: int, new_seed: int) -> _native.Actor:
        if not self._remembers:
            return self._actor
        if state is None:
            return self._native.actor(new_seed)
        if not isinstance(state, State) or state._policy_checksum != self._checksum:
            raise TypeError("`state` must be None, or what this policy's `predict` last gave")
        if state._rows != rows:
            raise ValueError(f"the state is of {state._rows} episodes, and there are {rows} observations")
        if isinstance(state._episodes, bytes):
            actor = self._native.actor(new_seed)
            actor.restore_episodes(state._episodes)
            state._episodes = actor
        return state._episodes

    def _ask(self, question: str, observation: Any, state: State | None, starts: Any, masks: Any) -> NDArray[Any]:
        if question != "probabilities" and not self._codec.privileged.are_given(observation):
            raise ValueError("the critic reads the privileged parts, so values need observations that have them")
        states, rows = self._states(observation, state, starts, masks, self._awaits_state or self._is_acting)
        floats = getattr(self._actor_of(state, rows or 1, self._last_seed), question)(states)
        return self._codec.array(floats, rows, () if question == "values" else (-1,))

    @cached_property
    def _checksum(self) -> int:
        """It is the same in every copy of this policy, so each of them takes the others' states."""
        file, player = self._native.file()
        return zlib.crc32((player or "").encode(), zlib.crc32(file))

    def __getstate__(self) -> dict[str, Any]:
        return {
            "file": self._native.file(),
            "episode": self._native.save_episode(),
            "actor": self._actor.save_episodes(),
            "progress": (self._last_seed, self._awaits_state, self._is_acting),
        }

    def __setstate__(self, saved: dict[str, Any]) -> None:
        _console.embed()
        Policy.__init__(self, _native.Policy.of_file(*saved["file"]))
        self._native.restore_episode(saved["episode"])
        self._actor.restore_episodes(saved["actor"])
        self._last_seed, self._awaits_state, self._is_acting = saved["progress"]

    def __repr__(self) -> str:
        return f"<autodidact.Policy for {self.environment_name}>"


def load(path: AnyPath, player: str | None = None) -> Policy:
    """Reads a model, a run's folder or an exported policy, whether Python, Rust or the command line wrote it.

    In a game, `player` is the player whose policy it is.

    >>> autodidact.Experiment("sac", "Pendulum-v1", logdir=None, quiet=True).save("pendulum.safetensors")
    >>> autodidact.load("pendulum.safetensors").act([1.0, 0.0, 0.0]).shape
    (1,)
    """
    _console.embed()
    return Policy(_native.Policy.load(path, player))
