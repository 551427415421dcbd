"""PettingZoo games with faults."""

from typing import ClassVar

import pettingzoo
from gymnasium import spaces


class Stranger(pettingzoo.ParallelEnv):
    metadata: ClassVar = {"name": "stranger"}
    possible_agents: ClassVar = ["host"]

    def observation_space(self, agent):
        return spaces.Discrete(2)

    def action_space(self, agent):
        return spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        self.agents = ["host", "guest"]
        return dict.fromkeys(self.agents, 0), {}


pettingzoo.register("parallel", "faulty/stranger-v0", Stranger)
