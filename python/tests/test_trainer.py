import itertools
import re
from pathlib import Path

import autodidact
import gymnasium
import numpy as np
import pytest
from autodidact import TimeStep, Trainer
from gymnasium import spaces

SPACES = spaces.Box(-1, 1, (2,)), spaces.Discrete(3, start=-1)


class Episodes(autodidact.Callback):
    def __init__(self):
        self.infos = []

    def on_episode(self, run, episode, info):
        self.infos.append(info)


@pytest.mark.filterwarnings("ignore:learning from 4 frames")
@pytest.mark.parametrize("background", [None, 4])
def test_it_learns_a_masked_choice_in_the_tasks_own_values(background):
    random, ids, episodes, frame = np.random.default_rng(0), itertools.count(), Episodes(), {}
    options = {"steps": 8000, "n_envs": 8, "n_steps": 16, "background": background, "callbacks": episodes}
    with Trainer("ppo", *SPACES, quiet=True, **options) as trainer:
        while not trainer.is_finished:
            for _ in range(random.integers(4, 9)):
                frame[next(ids)] = TimeStep(random.uniform(-1, 1, 2), info={"action_mask": [1, 0, 1]})
            actions = trainer.step(frame)
            assert set(actions.values()) <= {-1, 1}
            wins = {key: action * frame[key].observation[0] > 0 for key, action in actions.items()}
            frame = {key: TimeStep(np.zeros(2), float(won), True, info={"won": won}) for key, won in wins.items()}
        assert trainer.progress.episodes == trainer.progress.steps == len(episodes.infos)
    assert np.mean([info["won"] for info in episodes.infos[-500:]]) > 0.85
    policy = autodidact.load(trainer.run_dir)
    assert [policy.act([x, 0], [1, 0, 1]) for x in (-0.7, 0.7)] == [-1, 1]


def test_a_bad_frame_names_its_creature_and_a_closed_trainer_resumes():
    with Trainer("dqn", *SPACES, n_envs=2, run_dir="run", quiet=True) as trainer:
        trainer.step({1: TimeStep([0, 0])})
        for frame, message in [
            (
                {1: TimeStep([0, 0], 0), 2: TimeStep([0, 0], 0)},
                "creature 2: it is not alive.*`TimeStep` that has no reward",
            ),
            ({1: TimeStep([0, 0, 0], 0)}, "creature 1: "),
            ({1: TimeStep([0, np.nan], 0)}, "creature 1: .*NaN"),
            ({}, "creature 1 is alive, and not in this frame"),
        ]:
            with pytest.raises(ValueError, match=message):
                trainer.step(frame)
        trainer.step({1: TimeStep([0, 0], 2.0)})
    with Trainer("dqn", *SPACES, n_envs=2, run_dir="run", quiet=True) as trainer:
        assert trainer.step({1: TimeStep([0, 0], 3.0, truncated=True)}) == {}
        assert (trainer.progress.steps, trainer.progress.recent_return) == (2, 5)


def test_the_manuals_loop_learns_cartpole():
    page, names = (Path(__file__).parents[2] / "docs/game-loop.md").read_text(), {}
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], names)  # noqa: S102 (it is ours)
    policy, env = autodidact.load(names["trainer"].run_dir), gymnasium.make("CartPole-v1")
    observation, _ = env.reset(seed=0)
    for _ in range(300):
        observation, _, terminated, *_ = env.step(policy.act(observation))
        assert not terminated


def test_a_sequence_may_have_more_members_and_a_misplaced_info_is_refused():
    observations = spaces.Sequence(spaces.Box(-1, 1, (2,)), stack=True)
    with Trainer("ppo", observations, SPACES[1], max_members=100, logdir=None, quiet=True) as trainer:
        assert list(trainer.step({4: TimeStep(np.zeros((100, 2), "f"))})) == [4]
        with pytest.raises(TypeError, match="creature 4 has its `info`"):
            trainer.step({4: TimeStep(np.zeros((1, 2), "f"), 0, False, {"score": 1})})
