"""Vector environments of Gymnasium, ALE and EnvPool."""

import os
import signal

import ale_py
import envpool
import gymnasium
import numpy as np
import pytest
import torch
from autodidact import Callback, Experiment
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv
from gymnasium.wrappers.vector import TransformReward
from small_runs import Draws, experiment
from toys import Corridor, Noise

KINDS = [SyncVectorEnv, AsyncVectorEnv]


class Episodes(Callback):
    def __init__(self):
        self.all = []

    def on_episode(self, run, episode, info):
        self.all.append((episode.total_reward, episode.length, info))


def episodes(env, **options):
    notes = Episodes()
    with experiment(env, callbacks=notes, **options) as run:
        run.train()
    return notes.all


def doubled(vector):
    return TransformReward(vector, lambda rewards: 2 * rewards)


class OneWay(Corridor):
    def action_masks(self):
        return [self.place == self.length, True]

    def step(self, action):
        assert action == 1
        return super().step(action)


@pytest.mark.parametrize("mode", list(AutoresetMode))
@pytest.mark.parametrize("kind", KINDS)
def test_the_masks_of_its_environments_hold_in_training_and_in_tests(kind, mode):
    vector = doubled(kind([OneWay] * 2, autoreset_mode=mode))
    with experiment(vector) as run:
        run.train(32)
        assert run.test(2).mean == pytest.approx(1.88)
        assert run.train(32).episodes >= 8
    vector.close()


@pytest.mark.parametrize("kind", KINDS)
def test_a_test_has_what_set_attr_gave(kind):
    vector = kind([OneWay] * 2)
    vector.set_attr("length", 3)
    assert [experiment(env).test(1).mean_length for env in (vector, doubled(vector))] == [3, 3]
    vector.close()


def test_one_environment_in_several_places_is_refused():
    env = Corridor()
    with pytest.raises(ValueError, match="steps one environment several times"):
        experiment(SyncVectorEnv([lambda: env] * 2))


class Undeclared(VectorEnv):
    """Its episodes take three steps, and it gives PyTorch's tensors."""

    num_envs, single_observation_space, single_action_space = 2, spaces.Box(0, 9, (1,)), spaces.Discrete(2)

    def __init__(self, style):
        self.style = style

    def reset(self, *, seed=None, options=None):
        self.time = np.array([0, 1])
        return torch.zeros(2, 1), {"action_mask": torch.tensor([[False, True]] * 2)}

    def step(self, actions):
        is_idle = self.time == 3
        assert self.style != "next" or (actions == 1)[~is_idle].all()
        self.time = np.where(is_idle, 0, self.time + 1)
        done = self.time == 3
        info = {"success": torch.tensor(done), "action_mask": torch.tensor([[False, True]] * 2)}
        if self.style != "next":
            self.time[done] = 0
        if self.style == "final_obs":
            info |= {"final_obs": torch.full((2, 1), 3.0), "_final_obs": done}
        return torch.tensor(self.time[:, None]), torch.tensor(1.0 - is_idle), torch.tensor(done), done & False, info


def test_an_undeclared_autoreset_mode_is_next_step_until_the_environment_shows_otherwise():
    played = [(total, length, info["success"]) for total, length, info in episodes(Undeclared("next"))]
    assert played[0] == (2, 2, 1) and set(played[1:]) == {(3, 3, 1)}
    for style, evidence in [("final_obs", "gives `final_obs`"), ("silent", "plays the step after")]:
        with pytest.raises(ValueError, match=f"names no autoreset mode, and {evidence}"):
            episodes(Undeclared(style))


@pytest.mark.filterwarnings("ignore:.*could not be brought back")
def test_a_vector_entry_point_has_the_time_limit_that_it_is_given_and_resumes_with_it():
    for limit, length in [({}, 5), ({"max_episode_steps": 7}, 7), ({"max_episode_steps": 0}, None)]:
        options = {"vectorization_mode": "vector_entry_point", **limit}
        with experiment("Brief-v0", env_options=options, run_dir=str(length)) as run:
            run.train(32)
            test = run.test(3)
        assert test.mean_length == length if length else test.mean_length > 7
        assert Experiment.resume(run.run_dir, quiet=True).test(3) == test


gymnasium.register(
    "Brief-v0", vector_entry_point="gymnasium.envs.classic_control.cartpole:CartPoleVectorEnv", max_episode_steps=5
)


@pytest.mark.parametrize("context", ["fork", "spawn"])
def test_each_process_has_its_own_global_generator_which_follows_from_the_seed(context):
    options = {"vectorization_mode": "async", "vector_kwargs": {"context": context}}

    def draws(seed):
        return [total for total, _, _ in episodes("Draws-v0", env_options=options, seed=seed)]

    first = draws(0)
    assert len(set(first)) == len(first) > 8
    if context == "fork":
        assert draws(0) == first
        assert not set(draws(1)) & set(first)


@pytest.mark.parametrize("kind", KINDS)
def test_a_parameter_that_is_a_method_is_called(kind):
    class Raises(Episodes):
        def on_start(self, run):
            run.set_parameter("set_level", 3)

    vector, notes = kind([Draws] * 2), Raises()
    experiment(vector, callbacks=notes).train()
    assert notes.all[-1][2]["level"] == 6
    assert vector.get_attr("level") == (6, 6)
    vector.close()


def test_ctrl_c_leaves_the_processes_of_an_asynchronous_one_to_end_their_step():
    vector = AsyncVectorEnv([Corridor] * 2)

    class Interrupts(Callback):
        def on_update(self, run):
            if run.progress.steps == 32:
                for pid in [*(process.pid for process in vector.processes), os.getpid()]:
                    os.kill(pid, signal.SIGINT)

    run = experiment(vector, callbacks=Interrupts(), run_dir="run", steps=128)
    with pytest.raises(KeyboardInterrupt, match="saved at step"):
        run.train()
    assert run.train().steps == 128
    vector.close()


@pytest.mark.filterwarnings("error:EnvPool seeds", "ignore:.*precision lowered")
@pytest.mark.parametrize("wrap", [lambda pool: pool, doubled])
def test_an_envpool_trains_and_is_tested_on_episodes_of_its_own(wrap):
    pool = envpool.make("CartPole-v1", env_type="gymnasium", num_envs=2, num_threads=1)
    run = experiment(wrap(pool), steps=256)
    assert run.train().episodes > 4
    test = run.test(8)
    assert test.mean == test.mean_length * (2 if wrap is doubled else 1)
    assert test.std > 0
    assert run.test(8) == test


def test_ales_vector_environment_takes_any_seed_and_its_older_ids_are_found():
    small = {"family": "pixels", "steps": 32}
    short = {"max_num_frames_per_episode": 60, "noop_max": 0, "use_fire_reset": False}
    by_name = experiment("gymnasium:PongNoFrameskip-v4", env_options={"max_episode_steps": 3}, processes=True, **small)
    assert by_name.test(1).mean_length == 3
    gymnasium.register_envs(ale_py)
    assert experiment(gymnasium.make_vec("ALE/Pong-v5", 2, **short), **small).test(4).mean_length == 15


class Reporter(Noise):
    def step(self, action):
        *outcome, _ = super().step(action)
        info = {"größe": self.steps / 3, "odd": self.steps % 2 == 1, "count": 2**40, "more": {"deep": 1}}
        return *outcome[:2], self.steps > 2 and action[0] == 4, self.steps == 6, info


@pytest.mark.parametrize("mode", AutoresetMode)
def test_a_step_that_is_encoded_whole_gives_the_run_of_one_that_is_encoded_by_rows(mode, monkeypatch):
    from autodidact._bridge.batch_encoder import BatchEncoder

    view = spaces.Box(0, 255, (8, 9, 3), np.uint8)
    observations = spaces.Dict(a=spaces.Box(-1, 1, (2, 3), np.float64), b=view, c=spaces.Box(0, 9, (), np.int64))
    wholes, encode = [], BatchEncoder.encode

    def run(folder, encoder):
        monkeypatch.setattr(BatchEncoder, "encode", encoder)
        make = [lambda: Reporter(observations, spaces.MultiDiscrete([2, 3], start=[4, -1]))] * 2
        with experiment(gymnasium.vector.SyncVectorEnv(make, autoreset_mode=mode), run_dir=folder, steps=256) as own:
            own.train()
            episodes = own.history(episodes=True) | {"seconds": None}
            return episodes, (own.run_dir / "model.safetensors").read_bytes()

    assert run("whole", lambda *step: wholes.append(encode(*step)) or wholes[-1]) == run("rows", lambda *_: None)
    assert sum(map(bool, wholes)) > 5
