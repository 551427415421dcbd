"""The command line refuses what Python does, and names its own remedies."""

import subprocess
import sys
from pathlib import Path

import pytest

TASKS = """
import gymnasium
import numpy as np
from gymnasium import spaces
from toys import Corridor, Noise

class Fixed(Corridor):
    def __init__(self):
        super().__init__()
        self.rng = np.random.default_rng(0)

    def step(self, action):
        return super().step(self.rng.integers(2))

parts = spaces.Dict(jobs=spaces.Graph(spaces.Discrete(3), None), place=spaces.Discrete(2))
gymnasium.register("Fixed-v0", Fixed)
gymnasium.register("Jobs-v0", lambda: Noise(parts, spaces.Discrete(2)))
gymnasium.register("Scaled-v0", lambda: gymnasium.wrappers.NormalizeReward(Corridor()))
"""


@pytest.fixture(autouse=True)
def tasks(in_a_scratch_folder):
    Path("odd.py").write_text(TASKS)


@pytest.mark.parametrize(
    ("task", "remedy"),
    [("Fixed", "seed it in `reset`"), ("Jobs", "`--env-options leave_out=jobs`"), ("Scaled", "`normalize_rewards`")],
)
def test_a_task_is_refused_before_training(task, remedy):
    line = [sys.executable, "-m", "autodidact", "train", f"gymnasium:odd:{task}-v0", "ppo"]
    done = subprocess.run(line, capture_output=True, text=True, check=False)
    assert (done.returncode, remedy in done.stderr, Path("runs").exists()) == (2, True, False), done.stderr


def test_a_run_with_a_part_left_out_resumes(command):
    small = ["--threads", 1, "--test-episodes", 1, "--hyperparameters", "n_envs=2", "n_steps=32"]
    task = ["gymnasium:odd:Jobs-v0", "ppo", "--env-options", "leave_out=jobs"]
    command("train", *task, "--steps", 64, "--run-dir", "run", *small)
    assert command("resume", "run", "--steps", 128)["test"]["mean_length"] == 8
