import copy
import multiprocessing
import operator
import pickle
from pathlib import Path

import autodidact
import gymnasium
import numpy as np
import onnxruntime
import pytest
from autodidact import Experiment
from autodidact._gymnasium.batches import encode_states
from autodidact._gymnasium.codec import Codec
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


@pytest.mark.parametrize(
    "observations",
    [
        spaces.Discrete(5, start=2),
        spaces.MultiDiscrete([[2, 3], [4, 2]], start=[[1, 0], [-2, 0]]),
        spaces.MultiBinary(3),
        spaces.Box(-1, 1, (2, 3), np.float64),
        spaces.Box(0, 9, (3,), np.uint8),
        spaces.Box(0, 255, (2, 6, 6, 3), np.uint8),
        spaces.Box(0, 1, (5, 5, 2)),
        NESTED,
        spaces.Dict(action_mask=spaces.MultiBinary(3), seen=spaces.Box(-1, 1, (2,))),
    ],
)
def test_a_batch_is_encoded_at_once_into_the_bytes_of_its_rows(observations):
    codec, utils = Codec(observations, spaces.Discrete(3)), gymnasium.vector.utils
    observations.seed(0)
    rows, starts = [observations.sample() for _ in range(7)], np.arange(7) % 3 == 0
    batch = utils.concatenate(observations, rows, utils.create_empty_array(observations, 7))
    for masks in (None, np.random.default_rng(0).integers(3, size=(7, 3))):
        each = [codec.state(row, None if masks is None else masks[at], bool(starts[at])) for at, row in enumerate(rows)]
        assert encode_states(codec.encoder, batch, masks, starts) == b"".join(each)


def test_a_large_batch_gets_the_answers_and_the_errors_of_its_rows():
    policy = trained(Noise(spaces.Discrete(5, start=2), spaces.Discrete(3, start=-1)), steps=256).policy()
    batch = np.random.default_rng(0).integers(2, 7, size=300)
    for ask in (policy.probabilities, policy.values, lambda seen: policy.predict(seen, deterministic=True)[0]):
        np.testing.assert_allclose(ask(batch), [ask(row) for row in batch], atol=1e-6)
    with pytest.raises(ValueError, match="outside its space"):
        policy.predict(np.append(batch, 7))


@pytest.mark.parametrize(("agent", "task"), [("ppo", "Acrobot-v1"), ("c51", "Acrobot-v1"), ("sac", "Pendulum-v1")])
def test_a_large_batch_of_floats_is_normalised_and_checked_as_its_rows_are(agent, task):
    experiment = Experiment(agent, task, steps=1100, logdir=None, quiet=True)
    experiment.train()
    policy = experiment.policy()
    batch = np.random.default_rng(0).standard_normal((300, *policy.observation_space.shape), np.float32)
    each = [policy.predict(row, deterministic=True)[0] for row in batch]
    assert len(np.unique(each)) > 1
    np.testing.assert_allclose(policy.predict(batch, deterministic=True)[0], each, atol=1e-4)
    batch[290, 2] = np.nan
    with pytest.raises(ValueError, match="value 2 of the observation is NaN"):
        policy.predict(batch)


def test_a_native_tasks_image_may_have_its_channels_last():
    policy = Experiment("ppo", "Catch", frame_stack=1, logdir=None, quiet=True).policy()
    image = policy.observation_space.sample()
    np.testing.assert_array_equal(policy.probabilities(image), policy.probabilities(image.transpose(1, 2, 0)))


@pytest.mark.parametrize("rows", [1, 300])
@pytest.mark.parametrize("illegal", [-np.inf, -1e9, np.nan])
def test_a_mask_that_is_meant_to_be_added_to_logits_is_refused(rows, illegal):
    policy = Experiment("ppo", "CartPole-v1", logdir=None, quiet=True).policy()
    with pytest.raises(ValueError, match="give 1 or True for a legal action"):
        policy.predict(np.zeros((rows, 4), np.float32), action_masks=np.tile([0, illegal], (rows, 1)))


def test_an_error_in_a_batch_names_its_row():
    policy = Experiment("ppo", "CartPole-v1", logdir=None, quiet=True).policy()
    batch, masks = np.zeros((300, 4), np.float32), np.ones((300, 2), bool)
    masks[201] = False
    with pytest.raises(ValueError, match="row 201: no action is legal"):
        policy.predict(batch, action_masks=masks)
    batch[299, 2] = np.nan
    with pytest.raises(ValueError, match="row 299: value 2 of the observation is NaN"):
        policy.predict(batch)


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


def untrained(agent, observations, **settings):
    return Experiment(agent, Noise(observations, spaces.Box(-1, 1, (2,))), logdir=None, quiet=True, **settings).policy()


def test_numbers_in_other_units_than_the_tasks_are_refused():
    observations = spaces.Dict(eye=IMAGE, gear=spaces.Discrete(4), map=spaces.Box(0, 1, (8, 8, 1)))
    observations.seed(0)
    policy, seen = untrained("ppo", observations), observations.sample()
    expected = policy.act(seen)
    np.testing.assert_array_equal(policy.act({key: np.float64(value) for key, value in seen.items()}), expected)
    for key, value, message in [
        ("eye", seen["eye"] / 255, "`eye` has floats from 0 to 1"),
        ("eye", np.float32(seen["eye"] > 99), "`eye` has floats from 0 to 1"),
        ("eye", seen["eye"] / 127.5 - 1.5, "`eye` has .* bytes"),
        ("eye", 2 * seen["eye"].astype(int), "`eye` has values from .* that are not all bytes"),
        ("gear", 2.7, "`gear` has the value 2.7"),
        ("map", np.uint8(255 * seen["map"]), "`map` has bytes up to"),
    ]:
        for ask in (policy.act, policy.predict, policy.values):
            with pytest.raises(ValueError, match=message):
                ask(seen | {key: value})


@pytest.mark.parametrize("rows", [(2, 3), (3, 2)])
def test_the_parts_of_a_batch_must_have_the_same_rows(rows):
    policy = untrained("ppo", spaces.Dict(a=spaces.Box(0, 1, (4,)), b=spaces.Discrete(2)))
    with pytest.raises(ValueError, match=rf"`a` has {rows[0]} rows, but `b` has shape \({rows[1]},\)"):
        policy.predict({"a": np.zeros((rows[0], 4)), "b": np.zeros(rows[1], int)})


REMEMBERING = [("ppo_lstm", {}), ("ppo", {"frame_stack": 3}), ("sac", {"frame_difference": True})]
EPISODE = np.random.default_rng(0).uniform(-1, 1, (5, 3))


@pytest.mark.parametrize(("agent", "settings"), REMEMBERING)
def test_a_state_that_is_dropped_is_not_made_anew(agent, settings):
    policy = untrained(agent, spaces.Box(-1, 1, (3,)), **settings)
    expected = [policy.act(seen) for seen in EPISODE]
    with pytest.raises(ValueError, match="`state` is None in the middle"):
        policy.values(EPISODE[0])
    for _ in range(2):
        state = None
        for seen, best in zip(EPISODE, expected, strict=True):
            action, state = policy.predict(seen, state, deterministic=True)
            np.testing.assert_allclose(action, best, atol=1e-6)
    with pytest.raises(ValueError, match="`state` is None in the middle"):
        policy.predict(EPISODE[:2], episode_start=[True, False])
    policy.predict(EPISODE[0])
    for ask in (policy.predict, policy.values):
        with pytest.raises(ValueError, match="`state` is None in the middle"):
            ask(EPISODE[1])
    actions, _ = policy.predict(EPISODE[:2], episode_start=True, deterministic=True)
    np.testing.assert_allclose(actions[0], expected[0], atol=1e-6)


@pytest.mark.parametrize("clone", [copy.copy, copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))])
@pytest.mark.parametrize(("agent", "settings"), [*REMEMBERING, ("ppo", {})])
def test_a_copy_of_a_policy_or_a_state_goes_on_as_the_original_does(agent, settings, clone):
    policy, state = untrained(agent, spaces.Box(-1, 1, (3,)), **settings), None
    for seen in EPISODE[:2]:
        policy.act(seen)
        _, state = policy.predict(seen, state)

    def go_on(policy, state):
        asks = [policy.act, lambda seen: policy.values(seen, state), lambda seen: policy.predict(seen, state)[0]]
        return [ask(seen).tolist() for seen in EPISODE[2:] for ask in asks]

    pairs = [(clone(policy), clone(state)), (clone(clone(policy)), clone(clone(state))), (policy, state)]
    first, second, original = (go_on(*pair) for pair in pairs)
    assert first == second == original
    if state is not None:
        np.testing.assert_array_equal(policy.values(EPISODE[0], clone(state)), policy.values(EPISODE[0], state))
        with pytest.raises(TypeError, match="what this policy's `predict` last gave"):
            untrained(agent, policy.observation_space, seed=5, **settings).predict(EPISODE[0], state)


def test_a_pickled_state_goes_on_with_the_same_export_loaded_again():
    untrained("ppo_lstm", spaces.Box(-1, 1, (3,))).export("policy.safetensors")
    policy = autodidact.load("policy.safetensors")
    _, state = policy.predict(EPISODE[:2])
    others = [autodidact.load("policy.safetensors"), copy.deepcopy(policy)]
    found = [other.predict(EPISODE[2:4], pickle.loads(pickle.dumps(state)))[0].tolist() for other in others]
    assert found == 2 * [policy.predict(EPISODE[2:4], state)[0].tolist()]


def test_a_pool_of_processes_takes_a_model_and_an_exported_policy():
    model = untrained("ppo", spaces.Box(-1, 1, (3,)))
    model.export("policy.safetensors")
    policies, ask = [model, autodidact.load("policy.safetensors")], operator.methodcaller("predict", EPISODE)
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        for (found, _), policy in zip(pool.map(ask, policies), policies, strict=True):
            np.testing.assert_array_equal(found, ask(policy)[0])


def test_the_first_releases_models_and_policies_load():
    files = sorted(Path(__file__).parents[2].glob("tests/fixtures/version-1/**/model.safetensors"))
    assert files
    for policy in map(autodidact.load, files):
        policy.observation_space.seed(0)
        assert policy.action_space.contains(policy.act(policy.observation_space.sample()))
