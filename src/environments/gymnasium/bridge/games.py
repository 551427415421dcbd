"""The parallel instances of a PettingZoo game that one worker steps, of either API."""

import struct
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from .checks import check_generators, random_action
from .contract import BridgeError, InputError, TaskError, UnavailableError, as_option, suggestion
from .descriptions import spaces_json
from .envs import EnvList, StateEncoder, render
from .factories import copy_keywords, import_module, keywords_of, registered_digest
from .generators import Generators
from .spaces import Pieces, Warn, codecs_of

COUNT = struct.Struct("=I")
# To see whether a game is zero-sum, at least so many are played at random, and more until so many have had a winner.
TRIAL_GAMES, TRIAL_WINS = 5, 3
# The most turns of one such game, and of them all.
TRIAL_TURNS, ALL_TRIAL_TURNS = 1000, 10_000
# A player, with its observation, reward, terminated, truncated and info.
PlayerState = tuple[Any, Any, Any, Any, Any, Any]


class GameFactory:
    is_repeatable = True

    def __init__(self, config: dict[str, Any], objects: Mapping[str, Any] | None = None) -> None:
        try:
            self.library = import_module("pettingzoo")
        except BridgeError:
            raise UnavailableError(f"{sys.executable} has no PettingZoo; run `pip install pettingzoo`") from None
        self.module, _, self.id = config["id"].rpartition(":")
        import_module(self.module or ("mpe2" if self.id.startswith("mpe/") else ""))
        self.config, self.keywords = config, keywords_of(config, objects or {})
        registries = {"parallel": self.library.parallel_registry, "aec": self.library.aec_registry}
        apis = [api for api, registry in registries.items() if self.id in registry]
        if not apis:
            known = {*registries["aec"], *registries["parallel"]}
            raise InputError(f"PettingZoo has no `{self.id}`; {suggestion(self.id, known)}")
        self.api = self.keywords.pop("api", apis[0])
        if self.api not in apis:
            raise InputError(f"`api` is {self.api!r}, and this game has {' and '.join(apis)}")
        self.spec = registries[self.api][self.id]

    def make(self) -> Any:
        try:
            return self.library.make(self.api, self.id, **copy_keywords(self.keywords))
        except self.library.env_registry.exceptions.FailedToImport as error:
            raise UnavailableError(f"{error} ({error.__cause__})") from None

    def source_digest(self, env: Any) -> str:
        return registered_digest(env, self.module, [self.spec.entry_point])


def state_space(env: Any) -> Any:
    if space := getattr(env, "state_space", None):
        return space
    try:
        env.reset(seed=0)
        return spaces.Box(-np.inf, np.inf, np.shape(env.state()), np.float32)
    except (AttributeError, NotImplementedError):
        raise InputError("`privileged` names `state`, and this game has neither such a part nor a `state()`") from None


class Player:
    def __init__(self, env: Any, name: Any, config: dict[str, Any], warn: Warn) -> None:
        space = env.observation_space(name)
        # PettingZoo pairs an observation with a mask, and networks need only the first.
        self.is_board = isinstance(space, spaces.Dict) and set(space.spaces) == {"observation", "action_mask"}
        space = space["observation"] if self.is_board else space
        self.is_dictionary = isinstance(space, spaces.Dict)
        if config["shows_state"]:
            own = space.spaces.items() if self.is_dictionary else [("observation", space)]
            space = spaces.Dict([*own, ("state", state_space(env))])
        self.observations, self.actions = codecs_of(space, env.action_space(name), config, warn)
        self.encoder = StateEncoder(self.observations, self.actions, None)

    def unpaired(self, observation: Any, info: Any) -> tuple[Any, Any]:
        if self.is_board:
            return observation["observation"], {**info, "action_mask": observation["action_mask"]}
        return observation, info

    def random_move(self, observation: Any, info: Any, generator: np.random.Generator) -> Any:
        flags = self.encoder.mask(*self.unpaired(observation, info)) if self.actions.flags else None
        return random_action(self.actions, flags, generator)


class AecGame(NamedTuple):
    env: Any

    def reset(self, seed: int) -> Iterator[PlayerState]:
        self.env.reset(seed=seed)
        return self.player_states()

    def step(self, moves: dict[Any, Any]) -> Iterator[PlayerState]:
        self.env.step(*moves.values())
        return self.player_states()

    def player_states(self) -> Iterator[PlayerState]:
        gone = set()
        while self.env.agents:
            if (name := self.env.agent_selection) in gone:
                remedy = "begin `step` with `return self._was_dead_step(action)` for a player who is done"
                raise TaskError(f"the player {name!r} is done, and `step(None)` does not remove it; {remedy}")
            observation, reward, terminated, truncated, info = self.env.last()
            yield name, observation, reward, terminated, truncated, info
            if not (terminated or truncated):
                return
            gone.add(name)
            self.env.step(None)


class ParallelGame(NamedTuple):
    env: Any

    def reset(self, seed: int) -> Iterator[PlayerState]:
        observations, infos = self.env.reset(seed=seed)
        return ((name, observations[name], 0.0, False, False, infos.get(name, {})) for name in self.env.agents)

    def step(self, moves: dict[Any, Any]) -> Iterator[PlayerState]:
        observations, rewards, terminated, truncated, infos = self.env.step(moves)
        for name in {**moves, **dict.fromkeys(self.env.agents)}:
            if name not in observations:
                raise TaskError(f"`step` gave no observation for the player {name!r}")
            ends = terminated.get(name, False), truncated.get(name, False)
            yield name, observations[name], rewards.get(name, 0.0), *ends, infos.get(name, {})


class Games(EnvList):
    def __init__(self, factory: Any, generators: list[Generators], active_env: Any, warn: Warn) -> None:
        super().__init__(factory, generators, active_env)
        self.config = factory.config
        self.games = [AecGame(env) if hasattr(env, "agent_iter") else ParallelGame(env) for env in self.envs]
        self.names = list(self.env.possible_agents)
        if not self.names:
            raise InputError("its `possible_agents` is empty")
        self.places = {name: place for place, name in enumerate(self.names)}
        self.players = [Player(self.env, name, self.config, warn) for name in self.names]
        self.observations, self.actions = self.players[0].observations, self.players[0].actions
        self.movers: list[list[int]] = [[] for _ in self.envs]

    def describe(self) -> dict[str, Any]:
        """The `WrittenGame` of protocol.rs."""
        written = [spaces_json(player.observations, player.actions) for player in self.players]
        return {
            "players": list(zip(map(str, self.names), written, strict=True)),
            "is_simultaneous": isinstance(self.games[0], ParallelGame),
            "is_zero_sum": self.shows_zero_sum() if self.config["zero_sum"] is None else self.config["zero_sum"],
        }

    def place_of(self, name: Any) -> int:
        if name not in self.places:
            raise TaskError(f"the game names an unknown player, {name!r}, who is not among its `possible_agents`")
        return self.places[name]

    def check(self, make: Callable[[], Any] | None) -> None:
        if make:
            check_generators(self.env, self.play_at_random, make, self.generators[0])

    def shows_zero_sum(self) -> bool:
        """One game whose returns do not cancel says no, and winners who gain what the losers lose say yes. Draws say nothing."""
        if len(self.names) != 2:
            return False
        games, wins, turns_left = 0, 0, ALL_TRIAL_TURNS
        while turns_left > 0 and (games < TRIAL_GAMES or wins < TRIAL_WINS):
            (first, second), turns, is_over = self.play_at_random(games, TRIAL_TURNS)
            games, turns_left = games + 1, turns_left - max(turns, 1)
            # Players who move in turn are paid in turn, so their returns are level only at the end.
            if is_over or isinstance(self.games[0], ParallelGame):
                if abs(first + second) > 1e-6 * (abs(first) + abs(second)) + 1e-9:
                    return False
                wins += abs(first) > 1e-9
        if not wins:
            yes, no = (as_option(self.config, "zero_sum", flag) for flag in (True, False))
            raise InputError(
                f"none of {games} games at random had a winner, so they do not show whether it is zero-sum; give {yes} if "
                f"one player wins what the other loses, and otherwise {no}"
            )
        return True

    def play_at_random(self, seed: int, most_turns: int) -> tuple[list[float], int, bool]:
        """Gives each player's return, the number of turns, and whether the game has ended."""
        self.activate(0)
        self.generators[0].seed(seed)
        game, generator, returns = self.games[0], np.random.default_rng(seed), [0.0] * len(self.names)
        player_states = game.reset(seed)
        for turn in range(most_turns):
            moves = {}
            for name, observation, reward, terminated, truncated, info in player_states:
                place = self.place_of(name)
                returns[place] += float(reward)
                if not (terminated or truncated):
                    moves[name] = self.players[place].random_move(observation, info, generator)
            if not moves:
                return returns, turn, True
            player_states = game.step(moves)
        return returns, most_turns, False

    def turn(self, index: int, player_states: Iterable[PlayerState]) -> Pieces:
        states, movers = [], []
        shared: dict[str, Any] = {}
        for name, observation, reward, terminated, truncated, info in player_states:
            player = self.players[place := self.place_of(name)]
            observation, info = player.unpaired(observation, info)
            if self.config["shows_state"]:
                shared = shared or {"state": self.envs[index].state()}
                observation = {**(observation if player.is_dictionary else {"observation": observation}), **shared}
            state = player.encoder.state(observation, reward, terminated, truncated, info)
            # The game may write over one player's observation as it shows the next.
            states.append(b"".join([COUNT.pack(place), *state]))
            movers += [] if terminated or truncated else [place]
        self.movers[index] = sorted(movers)
        return [COUNT.pack(len(states)), *states]

    def reset(self, seeds: dict[int, int]) -> Iterator[Pieces]:
        for index, seed in seeds.items():
            self.activate(index)
            self.generators[index].seed(seed)
            yield self.turn(index, self.games[index].reset(seed))

    def step(self, indices: Iterable[int], request: bytes) -> Iterator[Pieces]:
        at = 0
        for index in indices:
            moves = {}
            for place in self.movers[index]:
                actions = self.players[place].actions
                (moves[self.names[place]],) = actions.decode(request[at : at + actions.size])
                at += actions.size
            self.activate(index)
            yield self.turn(index, self.games[index].step(moves))

    def render_frame(self, index: int) -> Any:
        self.activate(index)
        return render(self.envs[index].unwrapped)
