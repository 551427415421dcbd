"""What is found out about a PettingZoo game before training."""

import numpy as np
import pytest
from gymnasium import spaces
from pettingzoo import AECEnv
from small_runs import experiment


class Guess(AECEnv):
    """Each player moves once, and 5 is never legal. `pay` gives their rewards from a number of the game's own."""

    metadata, possible_agents = {"name": "guess"}, ["first", "second"]
    seen = spaces.Dict(observations=spaces.Box(0, 1, (1,)), action_mask=spaces.MultiBinary(3))

    def __init__(self, pay, removes=True):
        self.pay, self.removes = pay, removes

    def observation_space(self, player):
        return self.seen

    def action_space(self, player):
        return spaces.Discrete(3, start=5)

    def reset(self, seed=None, options=None):
        self.agents, self.agent_selection, self.number = list(self.possible_agents), "first", seed
        self.rewards, self._cumulative_rewards = dict.fromkeys(self.agents, 0), dict.fromkeys(self.agents, 0)
        self.terminations, self.truncations = dict.fromkeys(self.agents, False), dict.fromkeys(self.agents, False)
        self.infos = {player: {} for player in self.agents}

    def observe(self, player):
        return {"observations": np.zeros(1, np.float32), "action_mask": np.int8([0, 1, 1])}

    def step(self, action):
        if self.terminations[self.agent_selection]:
            return self._was_dead_step(action) if self.removes else None
        assert action in (6, 7)
        if self.agent_selection == "second":
            self.rewards = dict(zip(self.agents, self.pay(self.number), strict=True))
            self.terminations = dict.fromkeys(self.agents, True)
            self._accumulate_rewards()
        self.agent_selection = "first" if self.agent_selection == "second" else "second"


def is_zero_sum(pay, **options):
    return experiment(lambda: Guess(pay), **options).test(2).wins is not None


def test_rewards_decide_whether_a_game_is_zero_sum_and_every_trial_move_is_legal():
    assert is_zero_sum(lambda number: (1, -1) if number % 40 == 39 else (0, 0))
    assert not is_zero_sum(lambda number: (1, 1) if number % 40 == 39 else (0, 0))
    assert not is_zero_sum(lambda number: (1, -1) if number else (1, 0))


def test_where_rewards_prove_nothing_it_asks():
    with pytest.raises(ValueError, match=r'give `env_options=\{"zero_sum": True\}` if one player wins'):
        is_zero_sum(lambda number: (0, 0))
    assert is_zero_sum(lambda number: (0, 0), env_options={"zero_sum": True, "process_per_env": True})


def test_a_team_that_gains_and_loses_together_is_not_taken_for_zero_sum():
    class Team(Guess):
        """As in Hanabi, where random play loses all that it has scored."""

        def step(self, action):
            mover = self.agent_selection
            if not self.terminations[mover]:
                self._cumulative_rewards[mover] = 0
            super().step(action)
            if mover == "first" and action is not None:
                self.rewards = dict.fromkeys(self.agents, 1)
                self._accumulate_rewards()

    with pytest.raises(ValueError, match="do not show whether it is zero-sum"):
        experiment(lambda: Team(lambda number: (-1, -1)))


def test_a_game_that_keeps_a_player_who_is_done_is_refused():
    with pytest.raises(ValueError, match=r"'first' is done, and `step\(None\)` does not remove it"):
        experiment(lambda: Guess(lambda number: (1, -1), removes=False))
