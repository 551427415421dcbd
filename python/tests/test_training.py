import os
import random
import subprocess
import sys
import threading
import time
from pathlib import Path

import autodidact
import gymnasium
import numpy as np
import pytest
from autodidact import Experiment
from gymnasium import spaces
from toys import Corridor, Noise, Slippery

SMALL = {"n_envs": 4, "n_steps": 32, "steps": 4096, "threads": 1, "quiet": True}


def weights(experiment):
    experiment.save("weights.safetensors")
    return Path("weights.safetensors").read_bytes()


def trained(env, **options):
    experiment = Experiment("ppo", env, logdir=None, **SMALL | options)
    experiment.train()
    return experiment


def test_a_class_of_ones_own_is_learned_and_the_command_line_evaluates_the_file(command):
    experiment = trained(Corridor)
    test = experiment.test(5)
    assert (test.mean, test.success_rate, test.info["length"]) == (pytest.approx(0.94), 1, 6)
    assert str(test).startswith("mean return 0.94 ± 0.00 over 5 episodes")
    experiment.save("corridor.safetensors")
    assert command("eval", "gymnasium:toys:Corridor-v0", "corridor.safetensors")["mean"] == test.mean


def test_every_way_to_give_an_environment_trains_the_same_agent():
    made = Slippery()
    ways = [trained(env) for env in (Slippery, lambda: Slippery(), made, lambda: made)]
    ways.append(trained(Slippery, processes=True))
    assert len({weights(experiment) for experiment in ways}) == 1
    assert weights(trained(Slippery, seed=1)) != weights(ways[0])


@pytest.mark.parametrize("name", ["CartPole-v1", "gymnasium:CartPole-v1"])
def test_it_writes_the_bytes_that_the_command_line_writes(name, command):
    experiment = Experiment(
        "ppo", name, seed=3, steps=2e3, threads=1, learning_rate=1e-3, hidden_layers=[8], quiet=True
    )
    experiment.train()
    settings = ["--hyperparameters", "learning_rate=1e-3", "hidden_layers=[8]"]
    run = command("train", name, "ppo", "--seed", 3, "--steps", 2000, "--threads", 1, "--logdir", "theirs", *settings)
    assert Path(run["run_dir"]).name == experiment.run_dir.name
    assert Path(run["run_dir"], "model.safetensors").read_bytes() == weights(experiment)
    assert experiment.test().mean == run["test"]["mean"]


def test_a_name_that_is_not_built_in_is_gymnasiums():
    experiment = Experiment("ppo", "Corridor-v0", env_options={"length": 2}, eval_env_options={"length": 3}, **SMALL)
    assert experiment.run_dir.name.startswith("gymnasium-Corridor-v0_ppo_seed0_")
    assert experiment.test(1).info["length"] == 3


def test_arguments_and_wrappers_give_a_run_its_own_folder():
    doubled = gymnasium.wrappers.TransformReward(Corridor(3), lambda reward: 2 * reward)
    folders = [
        Experiment("ppo", env, **SMALL).run_dir for env in (Corridor(3), lambda: Corridor(3), Corridor(4), doubled)
    ]
    assert folders[1].name == f"{folders[0].name}_2"
    assert len({folder.name.removesuffix("_2") for folder in folders}) == 3


@pytest.mark.parametrize("mode", list(gymnasium.vector.AutoresetMode))
def test_a_vector_environment_is_stepped_itself_and_left_open(mode):
    vector = gymnasium.vector.SyncVectorEnv([Corridor] * 4, autoreset_mode=mode)
    env = gymnasium.wrappers.vector.TransformReward(vector, lambda rewards: 2 * rewards)
    with Experiment("ppo", env, n_steps=32, steps=4096, quiet=True) as experiment:
        experiment.train()
        assert experiment.settings["n_envs"] == 4
        assert experiment.test(3).mean == pytest.approx(1.88)
    assert hasattr(vector.envs[0], "place")
    assert not vector.closed


def test_an_asynchronous_vector_environment_is_tested_too():
    vector = gymnasium.vector.AsyncVectorEnv([Corridor] * 2)
    assert trained(vector, n_envs=2).test(2).mean == pytest.approx(0.94)
    vector.close()


def test_a_run_resumes_to_the_same_bits_and_leaves_the_callers_generators_alone():
    random.seed(1)
    np.random.seed(1)
    first = Experiment("ppo", Slippery, **SMALL)
    first.train(1000)
    # As when a notebook's cell is run again.
    again = Experiment("ppo", Slippery, resume=True, **SMALL)
    with pytest.raises(ValueError, match="closed"):
        first.train()
    again.train(2000)
    with pytest.raises(ValueError, match="give it as `env`"):
        Experiment.resume(again.run_dir)
    resumed = Experiment.resume(again.run_dir, Slippery, steps=4096, quiet=True)
    assert resumed.train().steps == 4096
    assert weights(resumed) == weights(trained(Slippery))
    assert (random.random(), np.random.rand()) == (random.Random(1).random(), np.random.RandomState(1).rand())


def test_the_command_line_resumes_a_run_of_a_named_environment_and_so_does_python(command):
    with Experiment("ppo", "gymnasium:CartPole-v1", env_options={"max_episode_steps": 20}, **SMALL) as experiment:
        experiment.train(512)
    assert command("resume", experiment.run_dir, "--steps", 1024)["test"]["max"] <= 20
    assert Experiment.resume(experiment.run_dir, steps=2048, quiet=True).train().steps == 2048


def test_an_array_that_copies_share_is_read_before_the_next_copy_writes_it():
    class Sharing(Noise):
        array = np.zeros(2000, np.float32)

        def step(self, action):
            self.array[:], *rest = super().step(action)
            return self.array, *rest

    def make(kind):
        return lambda: kind(spaces.Box(0, 1, (2000,)), spaces.Discrete(2))

    assert len({weights(trained(make(kind), steps=256, name="Noise")) for kind in (Noise, Sharing)}) == 1


def test_every_agent_trains(command):
    listed = subprocess.check_output([sys.executable, "-m", "autodidact", "list", "agents"], text=True)
    for agent, name in [
        ("dqn", "CartPole-v1"),
        ("iqn", "CartPole-v1"),
        ("sac", "Pendulum-v1"),
        ("crossq", "Pendulum-v1"),
    ]:
        assert agent in listed
        assert Experiment(agent, name, replay_start_size=100, logdir=None, quiet=True).train(600).updates > 0


def test_hindsight_asks_the_environment_for_rewards():
    class Reach(Noise):
        asked = 0

        def compute_reward(self, achieved, desired, _):
            Reach.asked += len(achieved)
            return -np.abs(achieved - desired).sum(-1)

    goals = spaces.Dict({key: spaces.Box(0, 1, (2,)) for key in ("observation", "achieved_goal", "desired_goal")})
    Experiment("dqn", Reach(goals, spaces.Discrete(2)), replay_start_size=50, logdir=None, quiet=True).train(600)
    assert Reach.asked > 0


def test_processes_are_others_than_this_one():
    class Where(Corridor):
        def step(self, action):
            *rest, _ = super().step(action)
            return *rest, {"process": os.getpid()}

    here, there = (Experiment("ppo", Where, processes=flag, logdir=None, **SMALL) for flag in (False, True))
    assert here.test(1).info["process"] == os.getpid() != there.test(1).info["process"]


def test_python_runs_while_another_thread_trains():
    stop, started = threading.Event(), threading.Event()

    class Stops(autodidact.Callback):
        def on_start(self, run):
            started.set()

        def on_evaluation(self, run, evaluation):
            if stop.is_set():
                run.stop()

    # Python's own code is next called at the evaluation, long after the start.
    experiment = Experiment("ppo", "CartPole-v1", eval_every=1e5, callbacks=Stops(), logdir=None, threads=1, quiet=True)
    results = []
    thread = threading.Thread(target=lambda: results.append(experiment.train(2e5)))
    thread.start()
    started.wait()
    time.sleep(0.02)
    with pytest.raises(ValueError, match="at work"):
        experiment.test(1)
    stop.set()
    thread.join()
    assert 100_000 <= results[0].steps < 101_000


def test_progress_goes_to_pythons_stderr_and_a_terminal_gets_a_bar(capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)

    class Slow(Corridor):
        def step(self, action):
            time.sleep(0.005)
            return super().step(action)

    Experiment("ppo", Slow, **SMALL | {"quiet": False}).train(128)
    printed = capsys.readouterr().err
    assert printed.startswith("ppo on Slow, family classic_control")
    assert "\r█" in printed
    assert printed.rsplit("\r", 1)[1].startswith("128/128 steps")


def test_importing_it_imports_nothing_heavy():
    check = "import sys, autodidact; print({'numpy', 'gymnasium', 'torch'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", check], text=True) == "set()\n"


def test_a_runs_config_repeats_it():
    first = Experiment("ppo", lambda: Corridor(3), learning_rate=0.01, **SMALL)
    again = Experiment("ppo", lambda: Corridor(3), preset=first.run_dir / "config.toml", logdir=None, quiet=True)
    assert again.settings == first.settings


def test_a_run_from_a_model_takes_the_replay_along_and_learns_from_it():
    small = {"replay_start_size": 200, "threads": 1, "quiet": True}
    first = Experiment("sac", "Pendulum-v1", steps=300, **small)
    first.train()
    with pytest.raises(ValueError, match="`n_envs` is 1 there and 2 here"):
        Experiment("sac", "Pendulum-v1", weights_from=first.run_dir, replay_from=first.run_dir, n_envs=2, **small)
    runs = [
        Experiment("sac", "Pendulum-v1", weights_from=first.run_dir, replay_from=replay, steps=250, **small)
        for replay in (first.run_dir, None)
    ]
    assert [run.train().updates > 0 for run in runs] == [True, True]
    seen = np.float32([1, 0, 0])
    assert not np.array_equal(*(run.policy().values(seen) for run in runs))


def test_auto_takes_a_budget_of_steps_and_explains_its_choice():
    experiment = Experiment("auto", "CartPole-v1", steps=20_000, threads=1, quiet=True)
    assert experiment.train().steps == 20_000
    assert experiment.test(10).mean > 100
    assert "random play's was" in experiment.explanation
    assert autodidact.load(experiment.run_dir).act(np.zeros(4, np.float32)) in (0, 1)


def test_a_run_that_is_never_rewarded_says_so(capsys):
    experiment = Experiment("ppo", "MountainCar-v0", env_options={"max_episode_steps": 50}, steps=20_000, threads=1)
    experiment.train()
    assert list(experiment.diagnose()) == ["constant_return"]
    assert experiment.diagnose()["constant_return"] in capsys.readouterr().err
    assert experiment.explanation is None
