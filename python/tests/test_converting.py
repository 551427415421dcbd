import autodidact
import gymnasium
import minari
import numpy as np
import onnxruntime
import pytest
import stable_baselines3 as sb3
import torch
from gymnasium import spaces
from gymnasium.vector.utils import concatenate, create_empty_array
from minari.data_collector import EpisodeBuffer
from safetensors.numpy import load_file
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.torch_layers import FlattenExtractor
from stable_baselines3.common.vec_env import VecNormalize
from toys import Corridor, Noise

VECTOR = spaces.Box(np.array([-1, 100, -50], "f"), np.array([1, 103, 50], "f"))
IMAGE = spaces.Box(0, 255, (44, 52, 3), np.uint8)
DICTIONARY = spaces.Dict(eye=IMAGE, gear=spaces.Discrete(3), speed=VECTOR)
CHOICE, AXES = spaces.Discrete(5), spaces.Box(np.array([-1, 0], "f"), np.array([1, 3], "f"))
ACTIONS = {sb3.PPO: AXES, sb3.A2C: CHOICE, sb3.DQN: CHOICE, sb3.SAC: AXES, sb3.TD3: AXES}


def model_of(kind, observations, actions, normalizing=None, **options):
    torch.set_num_threads(1)
    env = make_vec_env(lambda: Noise(observations, actions), seed=0)
    env = env if normalizing is None else VecNormalize(env, **normalizing)
    policy = (
        "MultiInputPolicy"
        if isinstance(observations, spaces.Dict)
        else "CnnPolicy"
        if observations is IMAGE
        else "MlpPolicy"
    )
    if kind in (sb3.PPO, sb3.A2C):
        options |= {"n_steps": 16} | ({"batch_size": 16, "n_epochs": 1} if kind is sb3.PPO else {})
    else:
        options |= {"buffer_size": 100, "learning_starts": 28, "batch_size": 4}
    return kind(policy, env, seed=0, device="cpu", **options).learn(32)


def assert_same_actions(model, observations):
    observations.seed(0)
    batch = concatenate(
        observations, [observations.sample() for _ in range(1000)], create_empty_array(observations, 1000)
    )
    normalizer = model.get_vec_normalize_env()
    seen = normalizer.normalize_obs(batch) if normalizer else batch
    spread_actions(model, seen)
    expected, _ = model.predict(seen, deterministic=True)
    assert len(np.unique(expected, axis=0)) > 2
    autodidact.from_sb3(model).export("converted.safetensors")
    policy = autodidact.load("converted.safetensors")
    found, _ = policy.predict(batch, deterministic=True)
    assert found.shape == expected.shape
    np.testing.assert_allclose(found, expected, atol=1e-3)


def spread_actions(model, seen):
    """A model that has hardly trained does much the same everywhere, which a wrong conversion might do too."""
    policy = model.policy
    actor = getattr(policy, "action_net", None) or getattr(policy, "q_net", None) or policy.actor.mu
    last, outputs = [module for module in actor.modules() if isinstance(module, torch.nn.Linear)][-1], []
    with last.register_forward_hook(lambda *given: outputs.append(given[-1])):
        model.predict(seen, deterministic=True)
    with torch.no_grad():
        last.bias.sub_(outputs[0].mean(0)).div_(outputs[0].std(0))
        last.weight.div_(outputs[0].std(0)[:, None])


@pytest.mark.parametrize("observations", [VECTOR, IMAGE, DICTIONARY], ids=["vector", "image", "dictionary"])
@pytest.mark.parametrize("kind", ACTIONS)
def test_a_converted_model_chooses_the_same_actions(kind, observations):
    assert_same_actions(model_of(kind, observations, ACTIONS[kind]), observations)


@pytest.mark.parametrize(
    ("kind", "observations", "actions", "normalizing", "options"),
    [
        (sb3.PPO, VECTOR, AXES, {}, {}),
        (sb3.SAC, VECTOR, AXES, {"clip_obs": 0.7, "epsilon": 0.1}, {"use_sde": True}),
        (sb3.A2C, DICTIONARY, CHOICE, {"norm_obs_keys": ["speed"], "clip_obs": np.inf}, {}),
        (sb3.PPO, spaces.Dict(a=VECTOR, b=VECTOR, c=CHOICE), spaces.MultiBinary(3), {"norm_obs_keys": ["a"]}, {}),
        (sb3.PPO, spaces.MultiDiscrete([3, 4]), spaces.MultiDiscrete([3, 4]), None, {}),
        (
            sb3.PPO,
            spaces.Box(0, 255, (6,), np.uint8),
            AXES,
            None,
            {"use_sde": True, "policy_kwargs": {"squash_output": True}},
        ),
        (sb3.A2C, spaces.Box(-1, 1, (5, 5, 2)), AXES, None, {"policy_kwargs": {"net_arch": []}}),
        (sb3.DQN, spaces.Box(0, 255, (6, 5, 3), np.uint8), CHOICE, None, {}),
        (sb3.DDPG, spaces.Discrete(9), AXES, None, {}),
    ],
)
def test_so_does_one_with_other_spaces_or_a_normalizer(kind, observations, actions, normalizing, options):
    assert_same_actions(model_of(kind, observations, actions, normalizing, **options), observations)


def test_rust_plays_a_converted_model(command):
    env = VecNormalize(make_vec_env(Corridor, 4, seed=0))
    sb3.PPO("MlpPolicy", env, n_steps=64, seed=0, device="cpu").learn(4096).save("ppo.zip")
    autodidact.from_sb3(sb3.PPO.load("ppo.zip", device="cpu"), env).export("policy.safetensors")
    assert command("eval", "gymnasium:toys:Corridor-v0", "policy.safetensors")["mean"] == pytest.approx(0.94)


@pytest.mark.parametrize("bounds", [(0, 1e9), (-1e9, 5), (0, np.finfo("f").max)])
def test_wide_bounds_cost_an_action_no_digits(bounds):
    env = Noise(VECTOR, spaces.Box(*bounds, (2,)))
    model = sb3.PPO("MlpPolicy", env, seed=0, device="cpu")
    model.policy.action_net.weight.data.zero_()
    model.policy.action_net.bias.data = torch.tensor([3.3, 7.0 if bounds[0] else -7.0])
    autodidact.from_sb3(model).export("policy.safetensors")
    policy, expected = autodidact.load("policy.safetensors"), np.float32([3.3, 5 if bounds[0] else 0])
    policy.export("policy.onnx")
    [of_onnx] = onnxruntime.InferenceSession("policy.onnx").run(["action"], {"observation": VECTOR.low[None]})[0]
    for found in (policy.act(VECTOR.low), policy.predict(VECTOR.low)[0], of_onnx):
        np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize(
    ("observations", "actions", "message"),
    [
        (VECTOR, spaces.Discrete(3, start=2), "the action is .* counts from 0"),
        (VECTOR, spaces.MultiDiscrete([2, 2], start=[0, 1]), "the action is .* counts from 0"),
        (spaces.Discrete(3, start=-1), CHOICE, "the observation is .* counts from 0"),
        (VECTOR, spaces.Box(0, 9, (2,), np.int64), "gives it fractions"),
    ],
)
def test_a_model_whose_values_are_not_its_tasks_is_refused(observations, actions, message):
    with pytest.raises(ValueError, match=message):
        autodidact.from_sb3(sb3.PPO("MlpPolicy", Noise(observations, actions), device="cpu"))


@pytest.mark.parametrize("kind", [sb3.PPO, sb3.SAC])
def test_a_loaded_model_is_not_converted_without_its_normalizer(kind):
    model = model_of(kind, VECTOR, AXES, {})
    model.save("normalized.zip")
    for env in (None, Noise(VECTOR, AXES)):
        with pytest.raises(ValueError, match="may have been trained under a VecNormalize"):
            autodidact.from_sb3(kind.load("normalized.zip", env, device="cpu"))
    normalizer, loaded = model.get_vec_normalize_env(), kind.load("normalized.zip", device="cpu")
    for given, seen in [(normalizer, normalizer.normalize_obs(VECTOR.low)), (False, VECTOR.low)]:
        expected, _ = model.predict(seen, deterministic=True)
        np.testing.assert_allclose(autodidact.from_sb3(loaded, given).act(VECTOR.low), expected, atol=1e-4)


@pytest.mark.parametrize(("kind", "dtype"), [(sb3.PPO, np.float32), (sb3.SAC, np.float64)])
def test_a_loaded_model_that_cannot_have_had_one_is_converted(kind, dtype):
    model = model_of(kind, spaces.Box(-1, 1, (3,), dtype), AXES)
    model.save("plain.zip")
    policy, seen = autodidact.from_sb3(kind.load("plain.zip", device="cpu")), np.ones(3, dtype)
    np.testing.assert_allclose(policy.act(seen), model.predict(seen, deterministic=True)[0], atol=1e-4)


def test_a_converted_model_exports_with_the_channels_where_its_task_has_them():
    model = sb3.PPO("CnnPolicy", Noise(IMAGE, spaces.Box(-1, 1, (2,))), n_steps=64, seed=0, device="cpu")
    autodidact.from_sb3(model).export("policy.onnx")
    IMAGE.seed(0)
    images = np.array([IMAGE.sample() for _ in range(3)])
    [found] = onnxruntime.InferenceSession("policy.onnx").run(["action"], {"observation": images})
    np.testing.assert_allclose(found, model.predict(images, deterministic=True)[0], atol=1e-6)


def test_what_cannot_be_converted_is_named():
    class Doubling(FlattenExtractor):
        def forward(self, observations):
            return 2 * super().forward(observations)

    for options, message in [
        ({"activation_fn": lambda: torch.nn.ELU(2.0)}, r"`mlp_extractor.policy_net.1`, ELU\(alpha=2.0\)"),
        ({"features_extractor_class": Doubling}, "`features_extractor`, Doubling"),
    ]:
        with pytest.raises(ValueError, match=message):
            autodidact.from_sb3(sb3.PPO("MlpPolicy", "CartPole-v1", policy_kwargs=options, device="cpu"))
    with pytest.raises(TypeError, match="not a str"):
        autodidact.from_sb3("model.zip")


@pytest.mark.filterwarnings("ignore")
def test_a_minari_dataset_keeps_its_steps_and_teaches_an_agent(monkeypatch, tmp_path):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))
    env, buffers = gymnasium.make("Corridor-v0"), []
    env.action_space.seed(0)
    for number in range(40):
        steps, ended = [(env.reset(seed=number)[0],)], False
        while not ended:
            action = env.action_space.sample()
            steps.append((*env.step(action)[:4], action))
            ended = any(steps[-1][2:4])
        _, rewards, terminations, truncations, actions = map(list, zip(*steps[1:], strict=True))
        buffers.append(
            EpisodeBuffer(
                number, number, None, [step[0] for step in steps], actions, rewards, terminations, truncations
            )
        )
    minari.create_dataset_from_buffers("corridor/random-v0", buffers, env)

    folder = autodidact.from_minari(minari.load_dataset("corridor/random-v0"), "episodes")
    arrays = load_file(folder / "episodes-000000.safetensors")
    np.testing.assert_array_equal(arrays["observations"], np.concatenate([own.observations[:-1] for own in buffers]))
    np.testing.assert_array_equal(arrays["final_observations"], [own.observations[-1] for own in buffers])
    for ours, theirs in [("actions", "actions"), ("rewards", "rewards"), ("terminated", "terminations")]:
        np.testing.assert_allclose(arrays[ours], np.concatenate([getattr(own, theirs) for own in buffers]), rtol=1e-6)
    assert arrays["truncated"].sum() == 40 - arrays["terminated"].sum() > 0

    experiment = autodidact.Experiment("iql", "Corridor-v0", dataset=folder, steps=4000, quiet=True)
    experiment.train()
    assert experiment.test(1).mean == pytest.approx(0.94)
    with pytest.raises(ValueError, match="not empty"):
        autodidact.from_minari(minari.load_dataset("corridor/random-v0"), "episodes")


@pytest.mark.parametrize("activation", ["ELU", "GELU", "SiLU", "Sigmoid"])
def test_each_activation_gives_pytorchs_actions(activation):
    model = sb3.SAC("MlpPolicy", "Pendulum-v1", seed=0, policy_kwargs={"activation_fn": getattr(torch.nn, activation)})
    observations = np.random.default_rng(0).normal(0, 4, (200, 3)).astype(np.float32)
    expected = model.predict(observations, deterministic=True)[0]
    assert autodidact.from_sb3(model).predict(observations, deterministic=True)[0] == pytest.approx(expected, abs=1e-5)
