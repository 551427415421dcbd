from pathlib import Path

import autodidact
import gymnasium
import numpy as np
import onnxruntime
import pytest
from autodidact import Experiment
from gymnasium import spaces
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from test_training import trained
from toys import Corridor, Noise, Recall


def test_stable_baselines3_scores_a_policy():
    experiment = Experiment("ppo", "CartPole-v1", seed=1, quiet=True)
    experiment.train()
    mean, _ = evaluate_policy(autodidact.load(experiment.run_dir), make_vec_env("CartPole-v1", 4, seed=0), 12)
    assert mean >= 475


@pytest.mark.parametrize(("agent", "settings"), [("ppo_lstm", {}), ("ppo", {"frame_stack": 4})])
def test_it_scores_one_that_remembers(agent, settings):
    experiment = Experiment(agent, Recall, steps=12_000, n_steps=32, logdir=None, quiet=True, **settings)
    experiment.train()
    policy = experiment.policy()
    assert evaluate_policy(policy, make_vec_env(Recall, 3, seed=0), 60) == (1, 0)
    for cue in (0, 1, 0):
        policy.reset()
        assert [policy.act(seen) for seen in ([2 * cue - 1, 0], [0, 0.25], [0, 0.5], [0, 0.75])][-1] == cue
    _, state = policy.predict(np.zeros((3, 2)))
    with pytest.raises(ValueError, match="the state is of 3 episodes"):
        policy.predict(np.zeros(2), state)


IMAGE = spaces.Box(0, 255, (12, 10, 3), np.uint8)
NESTED = spaces.Dict(arm=spaces.Tuple([spaces.Discrete(3, start=-1), spaces.Box(-2, 2, (2, 2))]), eye=IMAGE)


@pytest.mark.parametrize(
    ("observations", "actions"),
    [
        (spaces.Discrete(5, start=2), spaces.Discrete(3, start=-1)),
        (spaces.MultiDiscrete([2, 3]), spaces.MultiBinary(3)),
        (IMAGE, spaces.MultiDiscrete([[2, 3], [4, 2]])),
        (spaces.Box(-1, 1, (3,), np.float64), spaces.Box(0.1, 0.7, (2, 2), np.float64)),
        (NESTED, spaces.Dict(gear=spaces.Discrete(3), push=spaces.Box(-1, 1, (2,)))),
    ],
)
def test_a_loaded_policy_takes_and_gives_the_environments_own_forms(observations, actions):
    class Seeds(Noise):
        last = None

        def reset(self, *, seed=None, options=None):
            Seeds.last = seed
            return super().reset(seed=seed)

    experiment = trained(Seeds(observations, actions), steps=256, test_sampling=False)
    expected, env = experiment.test(1).mean, Noise(observations, actions)
    experiment.save("model.safetensors")
    autodidact.load("model.safetensors").export("policy.safetensors")
    for policy in map(autodidact.load, ["model.safetensors", "policy.safetensors"]):
        assert (policy.observation_space, policy.action_space) == (observations, actions)
        seen, total = [env.reset(seed=Seeds.last)[0]], 0
        for _ in range(8):
            observation, reward, *_ = env.step(policy.act(seen[-1]))
            seen, total = [*seen, observation], total + reward
        assert total == pytest.approx(expected, abs=1e-4)
        utils = gymnasium.vector.utils
        batch = utils.concatenate(observations, seen, utils.create_empty_array(observations, 9))
        chosen, state = policy.predict(batch, deterministic=True)
        assert state is None
        for action, observation in zip(utils.iterate(utils.batch_space(actions, 9), chosen), seen, strict=True):
            one = policy.predict(observation, deterministic=True)[0]
            np.testing.assert_allclose(spaces.flatten(actions, action), spaces.flatten(actions, one), atol=1e-6)


def test_a_native_tasks_image_may_have_its_channels_last():
    policy = Experiment("ppo", "Catch", frame_stack=1, logdir=None, quiet=True).policy()
    image = policy.observation_space.sample()
    np.testing.assert_array_equal(policy.probabilities(image), policy.probabilities(image.transpose(1, 2, 0)))


def test_sampling_follows_the_probabilities_and_the_mask():
    policy = Experiment("ppo", Noise(spaces.Box(0, 1, (1,)), spaces.Discrete(3)), logdir=None, quiet=True).policy()
    batch, masks = np.zeros((4000, 1)), np.tile([True, False, True], (4000, 1))
    probabilities = policy.probabilities(batch[0], action_masks=masks[0])
    drawn, _ = policy.predict(batch, action_masks=masks)
    np.testing.assert_allclose(np.bincount(drawn) / 4000, probabilities, atol=0.03)
    assert probabilities[1] == 0 == (drawn == 1).sum()
    assert policy.act([0.0], action_mask=[False, True, False]) == 1
    policy.seed(0)
    np.testing.assert_array_equal(policy.predict(batch, action_masks=masks)[0], drawn)


def test_values_are_in_the_tasks_units_and_onnx_acts_alike():
    experiment = Experiment("dqn", Corridor(1), steps=6000, reward_scale=0.1, quiet=True)
    experiment.train()
    policy = experiment.policy()
    assert policy.action_values([0.0])[1] == pytest.approx(0.99, abs=0.05) == policy.values([[0.0]])[0]
    policy.export("policy.onnx")
    outputs = onnxruntime.InferenceSession("policy.onnx").run(["action"], {"observation": np.zeros((1, 1), "f")})
    assert outputs[0].ravel().tolist() == [policy.act([0.0])]


def test_bad_observations_and_exports_are_refused():
    experiment = Experiment("dqn", "CartPole-v1", logdir=None, quiet=True)
    policy = experiment.policy()
    for ask in (policy.act, policy.predict):
        with pytest.raises(ValueError, match=r"has shape \(3,\), but its space has shape \(4,\)"):
            ask(np.zeros(3))
        with pytest.raises(ValueError, match="value 1 of the observation is NaN"):
            ask([0, np.nan, 0, 0])
    with pytest.raises(ValueError, match="`episode_start` has 1 rows for 2"):
        policy.predict(np.zeros((2, 4)), episode_start=[True])
    experiment.save("model.safetensors")
    with pytest.raises(ValueError, match="holds a model, which would be lost"):
        policy.export("model.safetensors")


def test_the_first_releases_models_and_policies_load():
    files = sorted(Path(__file__).parents[2].glob("tests/fixtures/version-1/**/model.safetensors"))
    assert files
    for policy in map(autodidact.load, files):
        policy.observation_space.seed(0)
        assert policy.action_space.contains(policy.act(policy.observation_space.sample()))
