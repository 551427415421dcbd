"""The agent, the Python policy, Rust's `Policy`, onnxruntime and C take the task's own values, and give the same actions."""

import json
import os
import runpy
import subprocess
import sys
from pathlib import Path

import autodidact
import gymnasium
import numpy as np
import onnx
import onnxruntime
import pytest
from autodidact import Experiment
from gymnasium import spaces
from gymnasium.vector.utils import batch_space, concatenate, create_empty_array, iterate
from test_fixtures import FIXTURES, stored_tasks

ROOT = Path(__file__).parents[2]
C_POLICY = runpy.run_path(ROOT / "tests/suite/python/c_policy.py")
DRAWS, EPISODES, LENGTH = 40, 4, 5
INTEGERS = [np.int8, np.uint8, np.int16, np.uint16, np.int32, np.uint32, np.int64]


@pytest.fixture(scope="module")
def json_policy():
    """The example that serves Rust's `Policy`. `scripts/test` has built it already."""
    if built := os.environ.get("AUTODIDACT_JSON_POLICY"):
        return built
    build = ["cargo", "build", "--workspace", "--example", "json_policy", "--message-format", "json"]
    messages = subprocess.run(build, cwd=ROOT, stdout=subprocess.PIPE, text=True, check=True).stdout.splitlines()
    return next(path for line in reversed(messages) if (path := json.loads(line).get("executable")))


def pick(random, options):
    return options[random.integers(len(options))]


def draw_array(random, is_action):
    shape, dtype = pick(random, [(1,), (3,), (2, 2)]), pick(random, INTEGERS)
    low = int(random.integers(-4 * (np.iinfo(dtype).min < 0), 4))
    kinds = [
        spaces.Discrete(int(random.integers(2, 5)), start=pick(random, [0, 3, -2])),
        spaces.MultiDiscrete(random.integers(2, 4, shape), start=random.integers(pick(random, [0, -2]), 3, shape)),
        spaces.MultiBinary(pick(random, [2, [2, 2]])),
        spaces.Box(low, low + 6, pick(random, [shape, ()]), dtype),
        spaces.Box(-2, 3, shape, pick(random, [np.float32, np.float64])),
    ]
    if not is_action:
        channels, stack = pick(random, [1, 3]), pick(random, [(), (), (2,)])
        for image in [(9, 8, channels), (channels, 9, 8)]:
            kinds.append(pick(random, [spaces.Box(0, 255, stack + image, np.uint8), spaces.Box(-1, 1, stack + image)]))
        others = [spaces.Box(0, 255, own, np.uint8) for own in [(4,), (8, 9), (8, 8, 8)]]
        kinds.append(pick(random, [*others, spaces.Box(-np.inf, np.inf, (2,)), spaces.Box(0, 1, (3,), bool)]))
    return pick(random, kinds)


def draw_space(random, is_action, depth=0):
    if random.random() < [0.35, 0.75, 1][depth]:
        return draw_array(random, is_action)
    parts = [draw_space(random, is_action, depth + 1) for _ in range(random.integers(1, 4))]
    return pick(random, [spaces.Tuple(parts), spaces.Dict(list(zip(["z", "a", "m"], parts, strict=False)))])


def leaves(space, value=None, name=""):
    """Each array's name, space and value."""
    if not isinstance(space, (spaces.Dict, spaces.Tuple)):
        return [(name, space, np.asarray(value))]
    parts = space.items() if isinstance(space, spaces.Dict) else enumerate(space)
    own = (leaves(part, None if value is None else value[key], f"{name}.{key}") for key, part in parts)
    return [leaf for some in own for leaf in some]


def choice_sizes(space):
    arrays = [part for _, part, _ in leaves(space) if not isinstance(part, spaces.Box)]
    sizes = [
        own.n if isinstance(own, spaces.Discrete) else getattr(own, "nvec", np.full(own.shape, 2)) for own in arrays
    ]
    return [int(size) for own in sizes for size in np.ravel(own)]


def numbers(space, action):
    """An action's choices, and then the values of its boxes."""
    arrays = sorted(leaves(space, action), key=lambda leaf: isinstance(leaf[1], spaces.Box))
    return np.concatenate([value.ravel() for _, _, value in arrays], dtype=float)


def recording(observations, actions, has_masks, episodes):
    """A task that adds to `episodes` each observation and mask, with the action that it was given for them."""

    class Recording(gymnasium.Env):
        observation_space, action_space = observations, actions

        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            self.steps = []
            return self.show()

        def step(self, action):
            assert actions.contains(action), action
            self.steps.append((self.observation, self.mask, action))
            if is_over := len(self.steps) == LENGTH:
                episodes.append(self.steps)
            observation, info = self.show()
            return observation, self.np_random.normal(), is_over, False, info

        def show(self):
            self.observation, self.mask = observations.sample(), None
            if has_masks:
                orders = [self.np_random.permutation(size) for size in choice_sizes(actions)]
                self.mask = np.concatenate([order <= self.np_random.integers(len(order)) for order in orders])
            return self.observation, {"action_mask": self.mask} if has_masks else {}

    return Recording


def actions_of_python(policy, episodes):
    for episode in episodes:
        policy.reset()
        yield from (numbers(policy.action_space, policy.act(observation, mask)) for observation, mask, *_ in episode)


def actions_of_predict(policy, episodes):
    """The episodes run side by side, as one batch."""
    (observations, actions), state, found = (policy.observation_space, policy.action_space), None, []
    for steps in zip(*episodes, strict=True):
        batch = concatenate(observations, [step[0] for step in steps], create_empty_array(observations, len(steps)))
        masks = None if steps[0][1] is None else [step[1] for step in steps]
        chosen, state = policy.predict(batch, state, state is None, True, masks)
        found.append([numbers(actions, action) for action in iterate(batch_space(actions, len(steps)), chosen)])
    return np.stack(found, 1).reshape(-1, len(found[0][0]))


def actions_of_rust(program, path, space, episodes):
    def values(arrays):
        kind = "bytes" if all(array.dtype == np.uint8 for array in arrays) else "floats"
        return {
            kind: np.concatenate([array.ravel() for array in arrays], dtype=int if kind == "bytes" else float).tolist()
        }

    lines = []
    for episode in episodes:
        for step, (observation, mask, *_) in enumerate(episode):
            arrays = {name[1:]: value for name, _, value in leaves(space, observation)}
            request = {"starts_episode": step == 0, "action_mask": None if mask is None else mask.astype(bool).tolist()}
            is_one_type = len({value.dtype == np.uint8 for value in arrays.values()}) == 1
            if "" in arrays or is_one_type and step % 2:
                request["observation"] = values(arrays.values())
            else:
                request["parts"] = {name: values([value]) for name, value in arrays.items()}
            lines.append(json.dumps(request))
    done = subprocess.run([program, path], input="\n".join(lines), capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return [action["choices"] + action["axes"] for action in map(json.loads, done.stdout.splitlines())]


def session_of(path):
    onnx.checker.check_model(path, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(path, options)


def actions_of_onnx(path, observations, actions, frames, episodes):
    """The episodes run side by side, as one batch."""
    session, found = session_of(path), []
    outputs = sorted(leaves(actions), key=lambda leaf: isinstance(leaf[1], spaces.Box))
    memory = {
        own.name: np.zeros((len(episodes), own.shape[1]), "f") for own in session.get_inputs() if own.name == "memory"
    }
    for step in range(len(episodes[0])):
        inputs = dict(memory)
        for index, (name, space, _) in enumerate(leaves(observations)):
            recent = [[own[max(at, 0)][0] for at in range(step + 1 - frames, step + 1)] for own in episodes]
            stacks = np.array([[leaves(observations, seen)[index][2] for seen in own] for own in recent])
            joined = stacks[:, 0] if frames == 1 else stacks.reshape(len(episodes), -1, *space.shape[1:])
            inputs[f"observation{name}"] = joined.astype("f") if joined.dtype.kind == "f" else joined
        if episodes[0][step][1] is not None:
            inputs["action_mask"] = np.array([own[step][1] for own in episodes], bool)
        results = dict(zip([own.name for own in session.get_outputs()], session.run(None, inputs), strict=True))
        memory = {name: results["next_memory"] for name in memory}
        for name, space, _ in outputs:
            assert all(space.contains(np.asarray(row)) for row in results[f"action{name}"])
        found.append(np.hstack([results[f"action{name}"].reshape(len(episodes), -1) for name, *_ in outputs]))
    return np.stack(found, 1).reshape(-1, found[0].shape[1])


def actions_of_c(path, space, episodes):
    def inputs(observation, mask, *_):
        return {f"observation{name}": value for name, _, value in leaves(space, observation)} | {"action_mask": mask}

    found = C_POLICY["actions"](path, [[inputs(*step) for step in episode] for episode in episodes])
    return [action["choices"] + action["axes"] for action in found]


def assert_exports_act(expected, model, episodes, program, frames=1):
    policy = autodidact.load(model)
    policy.export("policy.safetensors")
    policy.export("policy.onnx")
    policy.export("policy.c")
    found = {
        "Python": list(actions_of_python(policy, episodes)),
        "Python, in a batch": actions_of_predict(policy, episodes),
        "Python, exported": list(actions_of_python(autodidact.load("policy.safetensors"), episodes)),
        "Rust": actions_of_rust(program, "policy.safetensors", policy.observation_space, episodes),
        "ONNX": actions_of_onnx("policy.onnx", policy.observation_space, policy.action_space, frames, episodes),
        "C": actions_of_c("policy.c", policy.observation_space, episodes),
    }
    for name, actions in found.items():
        np.testing.assert_allclose(actions, expected, rtol=0, atol=1e-4, err_msg=name)


def test_every_export_of_any_spaces_takes_the_agents_actions(json_policy):
    varied = 0
    for seed in range(DRAWS):
        random, episodes = np.random.default_rng(seed), []
        observations, actions = draw_space(random, False), draw_space(random, True)
        sizes, boxes = choice_sizes(actions), [own for _, own, _ in leaves(actions) if isinstance(own, spaces.Box)]
        has_masks, frames = bool(sizes) and random.random() < 0.5, pick(random, [1, 1, 2])
        on_policy = {"n_steps": 16, "minibatch_size": 16, "test_sampling": False}
        agents = [("ppo", on_policy), ("ppo", on_policy | {"recurrent": "gru", "recurrent_width": 8})]
        replay = {"replay_start_size": 32, "minibatch_size": 8, "replay_buffer_size": 200}
        if not sizes:
            agents.append(("sac", replay))
        elif not boxes and np.prod(sizes, dtype=float) <= 64:
            agents.append(("dqn", replay | {"test_exploration": 0}))
        agent, settings = pick(random, agents)
        print(f"{seed}: {agent} with {frames} frames, masks {has_masks}, {observations} and {actions}")
        task = recording(observations, actions, has_masks, episodes)
        small = {"steps": 64, "n_envs": 2, "hidden_layers": [16], "learning_rate": 0.003, "frame_stack": frames}
        with Experiment(agent, task, seed=seed, threads=1, logdir=None, quiet=True, **small, **settings) as experiment:
            experiment.train()
            episodes.clear()
            experiment.test(EPISODES)
            experiment.save(f"model-{seed}.safetensors")
        assert len(episodes) >= EPISODES
        expected = [numbers(actions, action) for episode in episodes for *_, action in episode]
        varied += np.ptp(expected, axis=0).max() > 0.01
        assert_exports_act(expected, f"model-{seed}.safetensors", episodes, json_policy, frames)
    # An agent that always does the same would agree with an export that scrambles its observations.
    assert varied >= 0.75 * DRAWS


@pytest.mark.parametrize(("task", "frames"), [("Offsets", 1), ("Integers", 1), ("Picture", 2), ("Nested", 1)])
@pytest.mark.parametrize("file", ["model.safetensors", "policy.safetensors"])
def test_what_the_first_release_stored_exports_with_the_tasks_values(task, frames, file, json_policy):
    model, episodes = FIXTURES / task.lower() / file, [[question] for question in stored_tasks.questions(task)]
    assert_exports_act(list(actions_of_python(autodidact.load(model), episodes)), model, episodes, json_policy, frames)


def test_onnx_refuses_a_value_that_is_no_option():
    autodidact.load(FIXTURES / "offsets").export("policy.onnx")
    session = session_of("policy.onnx")
    assert set(session.run(["action"], {"observation": np.arange(-2, 3)})[0]) <= {3, 4, 5}
    for value in (-3, 3):
        with pytest.raises(Exception, match="out of data bounds"):
            session.run(["action"], {"observation": np.array([value])})


def test_a_trace_has_the_values_that_the_export_takes_and_gives(json_policy, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(FIXTURES))
    autodidact.load(FIXTURES / "nested").export("policy.safetensors")
    rollout = ["rollout", "gymnasium:stored_tasks:stored/Nested-v0", "--policy", "policy.safetensors", "--steps", "6"]
    trace = subprocess.run([sys.executable, "-m", "autodidact", *rollout, "--trace"], capture_output=True, check=True)
    states, space = list(map(json.loads, trace.stdout.splitlines())), stored_tasks.Nested.observation_space
    episode = []
    for state in states[:-1]:
        dials, picture, speed = np.split(state["task_observation"], [2, -2])
        observation = {"dials": dials, "picture": picture.astype(np.uint8), "speed": speed}
        episode.append((observation, None))
    expected = [state["task_action"]["choices"] + state["task_action"]["axes"] for state in states[1:]]
    np.testing.assert_allclose(
        actions_of_rust(json_policy, "policy.safetensors", space, [episode]), expected, atol=1e-6
    )


def test_a_policy_that_was_trained_with_masks_needs_one():
    with Experiment("ppo", stored_tasks.Masked, steps=64, n_envs=2, n_steps=16, quiet=True) as experiment:
        experiment.train()
    autodidact.load(experiment.run_dir).export("policy.safetensors")
    for policy in map(autodidact.load, [experiment.run_dir, "policy.safetensors"]):
        for ask in (policy.act, policy.predict, policy.probabilities):
            with pytest.raises(ValueError, match="trained with action masks.*give `action_mask"):
                ask([0.5, 0.5])
        assert [policy.act([0.5, 0.5], mask) for mask in np.eye(4)] == [0, 1, 2, 3]
        policy.export("policy.onnx")
        with pytest.raises(ValueError, match="action_mask.*missing"):
            session_of("policy.onnx").run(None, {"observation": np.zeros((1, 2), "f")})

    # The first release's files do not say.
    stored = autodidact.load(FIXTURES / "masked")
    assert stored.act([0.5, 0.5]) == stored.act([0.5, 0.5], [True] * 4)
    for action_mask, inputs in [(False, ["observation"]), (True, ["observation", "action_mask"])]:
        stored.export("policy.onnx", action_mask=action_mask)
        assert [own.name for own in session_of("policy.onnx").get_inputs()] == inputs
