"""The task that is trained and tested on is the one that the user gave."""

import gc
import multiprocessing
import os
import threading
import weakref
from copy import deepcopy

import gymnasium
import numpy as np
import pandas
import pytest
import torch
from autodidact import Callback, Experiment
from gymnasium import spaces, wrappers
from gymnasium.envs.classic_control import PendulumEnv
from small_runs import Keeper, experiment
from toys import Corridor, Noise


@pytest.mark.parametrize("thing", [(1, 2), np.arange(3), {1: 2}, "None", "inf", pandas.DataFrame({"a": [1]}), len])
@pytest.mark.parametrize("by_name", [False, True])
def test_an_option_is_the_very_object(thing, by_name, monkeypatch):
    given = []
    monkeypatch.setattr(Keeper, "reset", lambda self, **keywords: given.append(self.kept) or Corridor.reset(self))
    experiment("Keeper-v0" if by_name else Keeper, env_options={"thing": thing}).train()
    assert given and all(own is thing for own in given)


def test_each_environment_has_its_own_list():
    class Consumer(Corridor):
        def __init__(self, jobs):
            super().__init__(jobs.pop())

    assert experiment(Consumer, env_options={"jobs": [2, 3]}).test(1).info["length"] == 3


def test_a_run_is_never_resumed_with_an_altered_option():
    name = "gymnasium:small_runs:Keeper-v0"

    def stored(thing, folder):
        with experiment(name, env_options={"thing": thing}, run_dir=folder) as run:
            run.train(32)

    stored((1, 2), "tuple")
    assert Experiment.resume("tuple", processes=True, quiet=True).test(1).mean == len("tuple")
    stored(pandas.DataFrame({"a": [1.0]}), "table")
    with pytest.raises(ValueError, match="give it as `env`"):
        Experiment.resume("table")
    with pytest.raises(ValueError, match="<DataFrame"):
        Experiment.resume("table", name, env_options={"thing": pandas.DataFrame({"a": [2.0]})})
    same = {"thing": pandas.DataFrame({"a": [1.0]})}
    resumed = Experiment.resume("table", name, env_options=same, processes=True, quiet=True)
    assert resumed.test(1).mean == len("DataFrame")


@pytest.mark.parametrize("processes", [False, True])
def test_a_mujoco_object_keeps_what_was_changed_after_it_was_made(processes):
    def on_the_moon():
        env = gymnasium.make("InvertedPendulum-v5")
        env.unwrapped.model.opt.gravity[2] = -1.62
        env.unwrapped.model.body_mass[1] *= 3
        env.unwrapped._reset_noise_scale = 0.05
        return env

    played = on_the_moon()
    played.reset(seed=0)
    played.step(np.float32([1]))
    changed = experiment(played, processes=processes).test(3)
    assert changed == experiment(on_the_moon).test(3)
    assert changed.mean > experiment(deepcopy(played)).test(3).mean


@pytest.mark.filterwarnings("ignore")
def test_a_box2d_object_is_copied_once_played_and_refused_if_its_world_has_changed():
    lander = gymnasium.make("LunarLander-v3", max_episode_steps=20)
    lander.reset(seed=0)
    assert experiment(lander).test(1) == experiment(
        lambda: gymnasium.make("LunarLander-v3", max_episode_steps=20)
    ).test(1)
    car = gymnasium.make("CarRacing-v3", max_episode_steps=2)
    car.reset(seed=0)
    assert experiment(car).test(1).mean_length == 2
    lander.unwrapped.world.gravity = (0, -1.62)
    with pytest.raises(TypeError, match=r"world\.gravity.*give a function"):
        experiment(lander)


class Dice(Corridor):
    def __init__(self, seed=None, use="step"):
        super().__init__()
        self.parts, self.use = {"rng": np.random.default_rng(seed)}, use
        self.layout = self.parts["rng"].random()

    def reset(self, *, seed=None, options=None):
        if self.use == "seeded":
            self.parts["rng"] = np.random.default_rng(seed)
        return super().reset(seed=seed)

    def step(self, action):
        return self.seen(), self.layout if self.use == "layout" else self.parts["rng"].random(), True, False, {}


def test_a_generator_that_would_give_every_environment_the_same_numbers_is_refused():
    for env in (Dice(), lambda: Dice(seed=0)):
        with pytest.raises(ValueError, match=r"`Dice.parts\['rng'\]` ignores the seed.*seed it in `reset`"):
            experiment(env)
    assert experiment(Dice(use="seeded")).test(4).std > 0
    assert experiment(Dice).test(4).std > 0
    assert experiment(Dice(use="layout")).test(4).std == 0


def test_a_repeat_that_ends_early_resets_and_steps_nothing_that_was_not_asked_for():
    episodes = []

    class Tally(gymnasium.Env):
        observation_space, action_space = spaces.Box(0, 1, (1,)), spaces.Discrete(2)
        resets = steps = 0

        def reset(self, *, seed=None, options=None):
            self.resets, self.left = self.resets + 1, 1 + seed % 7
            return np.float32([0]), {}

        def step(self, action):
            self.steps, self.left = self.steps + 1, self.left - 1
            info = {"env": id(self), "resets": self.resets, "steps": self.steps}
            return np.float32([0]), 1.0, self.left == 0, False, info

    class Notes(Callback):
        def on_episode(self, run, episode, info):
            episodes.append((info["env"], info["resets"], info["steps"], episode.total_reward))

    experiment(Tally, env_options={"action_repeat": 3}, callbacks=Notes()).train()
    counts = {}
    for env, resets, steps, reward in episodes:
        earlier_resets, earlier_steps = counts.get(env, (0, 0))
        assert (resets, steps) == (earlier_resets + 1, earlier_steps + reward)
        counts[env] = resets, steps
    assert len(counts) == 2 and len(episodes) > 20


def test_process_per_env_gives_each_environment_a_process():
    processes = set()

    class Notes(Callback):
        def on_episode(self, run, episode, info):
            processes.add(info["process"])

    experiment(Keeper, env_options={"process_per_env": True}, callbacks=Notes()).train()
    assert len(processes - {os.getpid()}) == 2


@pytest.mark.parametrize(
    ("wrap", "setting"),
    [
        (lambda env: wrappers.NormalizeObservation(env), "normalize_observations"),
        (lambda env: wrappers.NormalizeReward(env), "normalize_rewards"),
        (lambda env: gymnasium.vector.SyncVectorEnv([lambda: wrappers.NormalizeReward(env)]), "normalize_rewards"),
        (
            lambda env: wrappers.vector.NormalizeObservation(gymnasium.vector.SyncVectorEnv([lambda: env])),
            "normalize_observations",
        ),
    ],
)
def test_running_statistics_of_gymnasiums_are_refused_for_our_setting(wrap, setting):
    with pytest.raises(ValueError, match=f"turn on the setting `{setting}`"):
        experiment(lambda: wrap(Corridor()))


def test_frozen_statistics_are_part_of_the_task():
    env = wrappers.NormalizeReward(Keeper())
    env.return_rms.var, env.update_running_mean = 4.0, False
    assert experiment(env).test(1).mean == pytest.approx(len("NoneType") / 2)


def limited(max_episode_steps=200):
    return wrappers.TimeLimit(PendulumEnv(), max_episode_steps)


gymnasium.register("Limited-v0", lambda: limited(20))


@pytest.mark.parametrize(
    "env", [lambda: gymnasium.make("Pendulum-v1"), gymnasium.make("Pendulum-v1"), limited, "Limited-v0"]
)
def test_a_time_limit_replaces_the_tasks_own(env):
    assert experiment(env, env_options={"max_episode_steps": 250}).test(1).mean_length == 250


def test_no_time_limit_lifts_the_tasks_own():
    def make():
        return wrappers.TimeLimit(Noise(spaces.Discrete(2), spaces.Discrete(2)), 3)

    assert experiment(make, env_options={"max_episode_steps": 0}).test(1).mean_length == 8


def test_tensors_in_info_are_read():
    class Tensors(Corridor):
        def reset(self, **keywords):
            return super().reset(**keywords)[0], {"action_mask": torch.tensor([False, True])}

        def step(self, action):
            assert action == 1
            *outcome, info = super().step(action)
            cost = torch.tensor([0.5], requires_grad=True)
            mask = torch.tensor([False, True])
            return *outcome, {"success": torch.tensor(info["is_success"]), "cost": cost, "action_mask": mask}

    run = experiment(Tensors)
    run.train()
    assert (run.test(2).success_rate, run.test(2).info["cost"]) == (1, 0.5)


def test_a_part_that_no_network_takes_is_refused_unless_it_is_text_or_named(capsys):
    def make():
        parts = {"jobs": spaces.Graph(spaces.Discrete(3), None), "note": spaces.Text(3), "place": spaces.Discrete(2)}
        return Noise(spaces.Dict(parts), spaces.Discrete(2))

    with pytest.raises(ValueError, match=r'`jobs` is a Graph space.*`env_options=\{"leave_out": \["jobs"\]\}`'):
        experiment(make)
    with pytest.raises(ValueError, match="`leave_out` names `place`"):
        experiment(make, env_options={"leave_out": "place"})
    assert experiment(make, env_options={"leave_out": ["jobs"]}).train().steps == 64
    assert "`note` is a Text space" in capsys.readouterr().err


def test_fractions_are_not_taken_for_bytes_or_choices():
    for space, value in [(spaces.Box(0, 255, (2,), np.uint8), np.float32([0.2, 0.9])), (spaces.Discrete(4), 2.7)]:
        env = wrappers.TransformObservation(Corridor(), lambda _, value=value: value, space)
        with pytest.raises(ValueError, match="has fractions|outside its space"):
            experiment(env, normalize_observations=False).train()


def test_closing_does_not_wait_for_a_pool_that_was_forked_meanwhile():
    run = experiment(Corridor, processes=True)
    run.train()
    with multiprocessing.get_context("fork").Pool(1):
        closing = threading.Thread(target=run.close, daemon=True)
        closing.start()
        closing.join(60)
        assert not closing.is_alive()


def test_an_experiment_that_its_environments_refer_to_is_freed_and_closes_them():
    open_envs = set()

    class Owned(Corridor):
        def close(self):
            open_envs.remove(id(self))

    class Study:
        def make(self):
            env = Owned()
            env.study = self
            open_envs.add(id(env))
            return env

    study = Study()
    study.run = experiment(study.make)
    study.run.train()
    assert open_envs
    run = weakref.ref(study.run)
    del study
    gc.collect()
    assert run() is None and not open_envs


def test_a_name_that_only_gymnasium_has_needs_no_prefix():
    with Experiment("ppo", "FrozenLake-v1", logdir=None) as experiment:
        assert experiment.policy().environment_name == "gymnasium:FrozenLake-v1"
