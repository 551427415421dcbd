"""A dataset is of one task, options and all."""

import autodidact
import gymnasium
import minari
import numpy as np
import pytest
from minari.data_collector import EpisodeBuffer


@pytest.fixture(autouse=True)
def minaris_folder(monkeypatch, tmp_path):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))


def converted(name, **options):
    env, actions = gymnasium.make("Pendulum-v1", **options), [np.float32([1])] * 3
    observations = [env.reset(seed=0)[0], *(env.step(action)[0] for action in actions)]
    episode = EpisodeBuffer(0, 0, None, observations, actions, [0.0] * 3, [False] * 3, [False, False, True])
    return autodidact.from_minari(minari.create_dataset_from_buffers(f"{name}-v0", [episode], env), name)


def start(env, dataset, **options):
    return autodidact.Experiment("iql", env, dataset=dataset, env_options=options, logdir=None, quiet=True)


@pytest.mark.filterwarnings("ignore")
def test_the_options_of_a_minari_dataset_come_along_and_are_checked():
    moon, earth = converted("moon", g=1.62, render_mode="rgb_array"), converted("earth")
    for env, dataset, options, difference in [
        ("Pendulum-v1", moon, {}, "`g` is 1.62 there and not set here"),
        ("gymnasium:Pendulum-v1", moon, {}, "`g` is 1.62 there and 10.0 here"),
        ("gymnasium:Pendulum-v1", earth, {"g": 1.62}, "`g` is 10.0 there and 1.62 here"),
        ("Pendulum-v1", earth, {"action_repeat": 2}, "`action_repeat` is 1 there and 2 here"),
    ]:
        with pytest.raises(ValueError, match=difference):
            start(env, dataset, **options)
    start("gymnasium:Pendulum-v1", moon, g=1.62)
    start(lambda: gymnasium.make("Pendulum-v1", g=1.62), moon)
    start("gymnasium:Pendulum-v1", earth, g=10, max_episode_steps=50)
    start("Pendulum-v1", earth)
