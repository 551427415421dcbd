import autodidact
import numpy as np
import pytest
from autodidact import Experiment
from gymnasium import register, registry, spaces
from toys import Noise

TINY = {"n_envs": 2, "n_steps": 8, "steps": 32, "threads": 1, "quiet": True}


def task(other="wind", seen_start=0, lane_start=0, reach=1.0):
    observations = spaces.Dict({"cue": spaces.Discrete(2, start=seen_start), other: spaces.Discrete(2)})
    actions = spaces.Dict({"lane": spaces.Discrete(2, start=lane_start), "push": spaces.Box(0, reach, (1,))})
    return Noise(observations, actions)


MISREAD = [
    ({"other": "breeze"}, "breeze"),
    ({"seen_start": 1}, r'observation\["cue"\] starts at 0 there and at 1 here'),
    ({"lane_start": -1}, r'action\["lane"\] starts at 0 there and at -1 here'),
]
RESCALED = ({"reach": 10.0}, r"bounds \(0.0, 1.0\) there and \(0.0, 10.0\) here")


@pytest.mark.parametrize(("change", "cause"), [*MISREAD, RESCALED])
def test_weights_are_not_given_to_a_task_on_which_they_would_mean_something_else(change, cause):
    with Experiment("ppo", task, run_dir="run", **TINY) as first:
        first.train()
    before = (first.run_dir / "model.safetensors").read_bytes()
    with pytest.raises(ValueError, match=f"{cause}.*; give it the same environment"):
        Experiment.resume("run", lambda: task(**change), steps=64)
    for options in ({"run_dir": "run"}, {"weights_from": "run"}):
        with pytest.raises(ValueError, match=cause):
            Experiment("ppo", lambda: task(**change), **TINY | options)
    assert (first.run_dir / "model.safetensors").read_bytes() == before


@pytest.mark.parametrize(("change", "cause"), MISREAD)
def test_an_agent_is_not_tested_on_a_task_that_it_would_misread(change, cause, command):
    with pytest.raises(ValueError, match=cause):
        Experiment("ppo", task, eval_env=lambda: task(**change), **TINY)
    Experiment("ppo", task, run_dir="run", **TINY).train()
    autodidact.load("run").export("policy.safetensors")
    [(key, value)] = change.items()
    for model in ("run", "policy.safetensors"):
        with pytest.raises(AssertionError, match=cause):
            command("eval", "gymnasium:test_changed_spaces:Changing-v0", model, "--env-options", f"{key}={value}")


def test_a_policy_keeps_its_own_bounds_on_a_task_with_wider_ones(command):
    name = "gymnasium:test_changed_spaces:Changing-v0"
    Experiment("ppo", name, run_dir="run", **TINY).train()
    means = [
        command("eval", name, "run", "--episodes", 2, "--env-options", f"reach={reach}")["mean"] for reach in (1, 9)
    ]
    assert np.isclose(*means)


if "Changing-v0" not in registry:
    register("Changing-v0", f"{__name__}:task")
