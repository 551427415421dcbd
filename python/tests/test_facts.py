import autodidact
import gymnasium as gym
import numpy as np
import onnxruntime
import pytest
from autodidact import Experiment
from gymnasium import spaces
from test_exports import actions_of_c

FAST = {"n_envs": 8, "n_steps": 16, "minibatch_size": 32, "learning_rate": 3e-3, "threads": 1, "quiet": True}


def box(*shape):
    return spaces.Box(-np.inf, np.inf, shape, np.float32)


class Largest(gym.Env):
    """Pays 1 for picking the largest job. `form` says how the jobs are shown."""

    def __init__(self, form="stacked", most=5, least=1):
        self.form, self.most, self.least = form, most, least
        jobs = {
            "padded": box(most, 2),
            "stacked": spaces.Sequence(box(2), stack=True),
            "tuple": spaces.Sequence(box(2)),
            "records": spaces.Sequence(spaces.Dict({"a": box(1), "b": box(1)})),
        }[form]
        self.observation_space = spaces.Dict({"Jobs": jobs, "secret": box(2), "shop": box(1)})
        self.action_space = spaces.Discrete(most)

    def observe(self):
        jobs = {
            "padded": np.pad(self.jobs, [(0, self.most - len(self.jobs)), (0, 0)]),
            "stacked": self.jobs,
            "tuple": tuple(self.jobs),
            "records": tuple({"a": job[:1], "b": job[1:]} for job in self.jobs),
        }[self.form]
        return {"Jobs": jobs, "secret": np.ones(2, np.float32), "shop": np.ones(1, np.float32)}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.jobs = self.np_random.uniform(1, 2, (self.np_random.integers(self.least, self.most + 1), 2))
        self.jobs = self.jobs.astype(np.float32)
        self.jobs[self.np_random.integers(len(self.jobs) or 1) :][:1, 0] = 4
        return self.observe(), {}

    def step(self, action):
        return self.observe(), float(self.jobs[action, 0] == 4), True, False, {"cost": 0.5}


def trained(make, steps=3000, **facts):
    experiment = Experiment("ppo", make, steps=steps, **FAST, **facts)
    experiment.train()
    return experiment


def test_every_form_of_a_set_learns_the_same_policy():
    chances = []
    for form in ["padded", "stacked", "tuple", "records"]:
        experiment = trained(lambda form=form: Largest(form), picks="Jobs")
        assert experiment.test(50).mean == 1
        chances.append(experiment.policy().probabilities(Largest(form).reset(seed=1)[0]))
    assert all(np.array_equal(own, chances[0]) for own in chances)


@pytest.mark.parametrize("form", ["padded", "stacked"])
def test_a_policy_and_its_exports_take_sets_and_need_no_privileged_part(form):
    policy = trained(lambda: Largest(form), picks="Jobs", privileged=["secret"]).policy()
    assert list(policy.observation_space) == ["Jobs", "shop"]
    policy.export("policy.safetensors")
    policy.export("policy.onnx")
    seen, best, env = [], [], Largest(form)
    for seed in range(6):
        observation = env.reset(seed=seed)[0]
        seen.append({key: observation[key] for key in ["Jobs", "shop"]})
        best.append(env.jobs[:, 0].argmax())
    assert [autodidact.load("policy.safetensors").act(own) for own in seen] == best
    batch = {"Jobs": [own["Jobs"] for own in seen], "shop": np.ones((6, 1), np.float32)}
    assert policy.predict(batch, deterministic=True)[0].tolist() == best
    with pytest.raises(ValueError, match="values need observations that have them"):
        policy.values(seen[0])
    jobs = batch["Jobs"]
    if form == "stacked":
        jobs = [np.pad(np.c_[own, np.ones(len(own))], [(0, 64 - len(own)), (0, 0)]) for own in jobs]
    inputs = {"observation.Jobs": np.array(jobs, np.float32), "observation.shop": batch["shop"]}
    assert onnxruntime.InferenceSession("policy.onnx").run(["action"], inputs)[0].tolist() == best


@pytest.mark.parametrize("form", ["padded", "stacked"])
@pytest.mark.parametrize("agent", ["ppo", "dqn"])
def test_a_set_may_be_the_whole_observation(agent, form):
    def make():
        env = Largest(form)
        return gym.wrappers.TransformObservation(env, lambda seen: seen["Jobs"], env.observation_space["Jobs"])

    settings = FAST if agent == "ppo" else {"threads": 1, "quiet": True}
    experiment = Experiment(agent, make, steps=4000, picks="observation", **settings)
    experiment.train()
    assert experiment.test(50).mean == 1
    for name in ["policy.safetensors", "policy.onnx", "policy.c"]:
        experiment.policy().export(name)
    seen = [make().reset(seed=seed)[0] for seed in range(6)]
    best = [jobs[:, 0].argmax() for jobs in seen]
    assert [autodidact.load("policy.safetensors").act(jobs) for jobs in seen] == best
    if form == "stacked":
        seen = [np.pad(np.c_[jobs, np.ones(len(jobs))], [(0, 64 - len(jobs)), (0, 0)]) for jobs in seen]
    rows = np.array(seen, np.float32)
    assert onnxruntime.InferenceSession("policy.onnx").run(["action"], {"observation": rows})[0].tolist() == best
    assert actions_of_c("policy.c", box(*rows[0].shape), [[(own, None)] for own in rows]) == [[own] for own in best]


def test_a_model_goes_on_with_a_larger_set():
    model = trained(lambda: Largest("padded"), picks="Jobs").run_dir
    assert Experiment("ppo", lambda: Largest("padded", most=20), weights_from=model, quiet=True).test(50).mean == 1


def test_a_set_that_is_too_large_or_is_empty_when_picked_from_is_named():
    with pytest.raises(Exception, match=r"part `Jobs` has \d members, and its limit is 3; .* `max_members`"):
        trained(Largest, env_options={"max_members": 3})
    with pytest.raises(ValueError, match="picks from `Jobs`, which is empty"):
        trained(lambda: Largest(least=0), picks="Jobs")


def test_a_test_gives_each_limit():
    test = trained(Largest, steps=256, picks="Jobs", limits={"cost": 0.1}).test(3)
    assert (test.limits, test.keeps_limits) == ({"cost": 0.5}, False)
    assert "BROKEN" in str(test)
