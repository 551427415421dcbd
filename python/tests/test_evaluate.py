import functools
import pickle

import autodidact
import envpool
import gymnasium
import numpy as np
import pandas as pd
import pytest
from autodidact import evaluate, record
from gymnasium import spaces
from gymnasium.vector import AutoresetMode
from pettingzoo.classic import tictactoe_v3
from safetensors.numpy import load_file
from scipy import stats
from small_runs import experiment
from toys import Breaks, BrokenError, Corridor, Noise, Recall


def lean(observation):
    return int(observation[2] > 0)


def by_hand(env, act, seeds):
    returns = []
    for seed in seeds:
        (observation, _), total, ends = env.reset(seed=seed), 0, [False]
        while not any(ends):
            observation, reward, *ends, _ = env.step(act(observation))
            total += reward
        returns.append(total)
    return returns


def vector(mode, count=3):
    return gymnasium.make_vec("CartPole-v1", count, "sync", vector_kwargs={"autoreset_mode": mode})


@pytest.fixture(scope="module")
def trained():
    run = autodidact.Experiment("ppo", "CartPole-v1", steps=3000, logdir=None, quiet=True)
    run.train()
    return run


KINDS = {
    "built in": lambda: "CartPole-v1",
    "id": lambda: "gymnasium:CartPole-v1",
    "object": lambda: gymnasium.make("CartPole-v1"),
    "function": lambda: lambda: gymnasium.make("CartPole-v1"),
    "one seed": lambda: gymnasium.make_vec("CartPole-v1", 3),
    **{mode.value: functools.partial(vector, mode) for mode in AutoresetMode},
}


@pytest.mark.parametrize("kind", KINDS.keys() - {"one seed"})
def test_a_policy_and_a_function_score_what_a_plain_loop_does(kind, trained):
    env, policy, seeds = gymnasium.make("CartPole-v1"), trained.policy(), [5, 9, 2, 2, 70, 11, 3]
    assert evaluate(KINDS[kind](), lean, seeds=seeds).table["return"] == by_hand(env, lean, seeds)
    table = evaluate(KINDS[kind](), policy, seeds=seeds, deterministic=True).table
    assert (table["seed"], table["return"]) == (seeds, by_hand(env, policy.act, seeds))


@pytest.mark.parametrize(
    "options", [{"n_envs": 4}, {"processes": True, "threads": 2}, {"processes": True, "n_envs": 3}]
)
def test_batches_and_processes_change_no_episode_even_of_a_random_policy(options, trained):
    for policy in ["random", trained]:
        alone = evaluate("gymnasium:CartPole-v1", policy, episodes=9, seed=3)
        assert evaluate("gymnasium:CartPole-v1", policy, episodes=9, seed=3, **options) == alone
    assert evaluate("gymnasium:CartPole-v1", trained, seeds=alone.table["seed"]).table == alone.table
    assert evaluate("CartPole-v1", trained, episodes=9) == trained.test(9)


@pytest.mark.parametrize("make", [KINDS["one seed"], lambda: envpool.make_gymnasium("CartPole-v1", num_envs=3)])
def test_a_vector_with_one_seed_plays_in_batches_and_is_never_paired_with_other_episodes(make, trained):
    batched, ruled = evaluate(make(), trained, episodes=8), evaluate(make(), lean, episodes=8)
    assert len(set(batched.table["seed"])) == 3 and len(set(batched.table["return"])) > 3
    assert evaluate(make(), trained, episodes=8) == batched
    with pytest.raises(ValueError, match="different episodes"):
        batched.compare(ruled)
    assert evaluate(make(), trained, baseline=lean, episodes=8).baseline == ruled
    assert evaluate(make(), trained, seeds=[4, 5, 4]).table["seed"] == [4, 5, 4]


def test_evaluating_leaves_the_vector_that_a_run_is_stepping_alone(trained):
    weights = []
    for evaluates in (False, True):
        run = experiment(env := vector(AutoresetMode.NEXT_STEP, 2))
        run.train(32)
        if evaluates:
            evaluate(env, trained, episodes=4)
        run.train()
        weights.append(run.policy().probabilities([0.1, 0.2, 0.0, 0.1]).tolist())
    assert weights[0] == weights[1]


@pytest.mark.parametrize("episodes", [2, 4, 7, 8, 30, 400])
def test_the_paired_interval_is_scipys(episodes):
    result = evaluate("CartPole-v1", lean, baseline="random", episodes=episodes)
    expected = stats.ttest_rel(result.table["return"], result.baseline.table["return"]).confidence_interval()
    assert result.difference.interval == pytest.approx(expected, abs=1e-4 * (expected[1] - expected[0]))
    assert "95% interval" in str(result) and pickle.loads(pickle.dumps(result)).difference == result.difference


def test_each_episode_has_its_info_summed_and_last_and_limits_are_measured():
    result = evaluate(Corridor, lambda _: 1, baseline=lambda _: 0, episodes=2, limits={"length": 5.5})
    table = pd.DataFrame(result.table)
    assert table.loc[1, ["length", "info/length", "sum/length", "info/is_success"]].tolist() == [6, 6, 36, 1]
    assert (result.limits, result.keeps_limits, result.baseline.keeps_limits) == ({"length": 6}, False, False)
    assert result.compare(result.baseline, "sum/length").mean == 36 - 300
    with pytest.raises(ValueError, match="`info/is_success` for the last value"):
        result.compare(result.baseline, "is_success")
    repeated = evaluate(Corridor, lambda _: 1, episodes=1, env_options={"action_repeat": 4})
    assert (repeated.table["length"], repeated.table["sum/length"]) == ([2], [36])


class Rememberer:
    def reset(self):
        self.cue = None

    def act(self, observation):
        self.cue = int(observation[0] > 0) if self.cue is None else self.cue
        return self.cue

    __call__ = act


def test_a_function_with_memory_is_reset_and_sees_one_episode_at_a_time():
    recalls = gymnasium.vector.SyncVectorEnv([Recall] * 4)
    for rule in (Rememberer(), Rememberer().act, functools.partial(Rememberer().act)):
        assert evaluate(recalls, rule, episodes=20).min == 1
        assert evaluate(Recall, rule, episodes=20, n_envs=4, processes=True, threads=2).min == 1


def test_a_function_is_given_the_tasks_own_observation_and_gives_its_own_action():
    observations = spaces.Dict(
        clock=spaces.Box(2**40, 2**41, (1,), np.int64),
        kind=spaces.Discrete(3, start=-1),
        view=spaces.Box(0, 255, (4, 5, 3), np.uint8),
    )
    actions = spaces.Dict(gear=spaces.Discrete(3, start=5), keys=spaces.MultiBinary(2), push=spaces.Box(-1, 1, (2,)))

    def rule(seen):
        return {"gear": 6 + seen["kind"], "keys": [seen["clock"][0] % 2, 1], "push": seen["view"][3, 4, :2] / 256}

    def cast(seen):
        return rule(seen) | {"keys": np.int8(rule(seen)["keys"]), "push": np.float32(rule(seen)["push"])}

    env = Noise(observations, actions)
    assert evaluate(env, rule, seeds=[1, 2]).table["return"] == pytest.approx(by_hand(env, cast, [1, 2]), rel=1e-6)


def test_a_function_plays_a_game_by_its_mask():
    def first_free(board, action_mask):
        assert board.shape == (3, 3, 2) and board.sum(axis=2).ravel().tolist() == (~action_mask).tolist()
        return int(np.argmax(action_mask))

    result = evaluate(tictactoe_v3.env, first_free, opponent=first_free, episodes=4)
    assert result.table["return"] == [1, -1, 1, -1]
    assert (
        evaluate("ConnectFour", "lookahead", opponent=lambda _, action_mask: action_mask.argmax(), episodes=4).wins >= 3
    )
    with pytest.raises(ValueError, match="the action mask forbids"):
        evaluate(tictactoe_v3.env, lambda _: 0, episodes=2)


def test_what_a_function_or_its_environment_raises_comes_back_as_itself():
    with pytest.raises(ZeroDivisionError):
        evaluate("CartPole-v1", lambda _: 1 / 0)
    with pytest.raises(BrokenError):
        record(Breaks, lambda _: 0, "kept")
    assert len(load_file("kept/episodes-000000.safetensors")["rewards"]) == 3


@pytest.mark.parametrize(
    ("env", "action", "message"),
    [
        ("CartPole-v1", 0.7, "0.7 is not an action of Discrete"),
        ("CartPole-v1", 2, "not in the action space"),
        ("CartPole-v1", -1, "outside its space"),
        ("CartPole-v1", None, "None is not an action"),
        ("CartPole-v1", (np.array(1), None), "is not an action"),
        ("Pendulum-v1", [1, 2], "is not an action of Box"),
        ("Pendulum-v1", [float("nan")], "gave the action NaN"),
    ],
)
def test_what_is_no_action_is_refused(env, action, message):
    with pytest.raises(ValueError, match=message):
        evaluate(env, lambda _: action)


def test_wrong_calls_name_their_cause(trained):
    for call, message in [
        (lambda: evaluate(trained.policy(), "CartPole-v1"), "environment comes first"),
        (lambda: evaluate("CartPole-v1", Rememberer), "a policy is one of ours"),
        (lambda: evaluate("CartPole-v1", lean, seeds=5), "takes several"),
        (lambda: evaluate("CartPole-v1", lean, seeds=[]), "from 1 to"),
        (lambda: evaluate("CartPole-v1", lean, seeds=[1], episodes=1), "cannot go with"),
        (lambda: evaluate("Acrobot-v1", trained), "the agent is for observations"),
        (lambda: record("ConnectFour", "random"), "no dataset holds"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            call()


def test_a_recording_has_what_was_done_and_is_reused():
    with pytest.warns(RuntimeWarning, match="gave 9 for an action from -2 to 2"):
        dataset = record("Pendulum-v1", lambda _: 9, seeds=[3, 4])
    data = load_file(dataset.path / "episodes-000000.safetensors")
    returns = evaluate("Pendulum-v1", lambda _: [2], seeds=[3, 4]).table["return"]
    assert (data["actions"] == 2).all() and data["rewards"].reshape(2, -1).sum(axis=1) == pytest.approx(returns)
    assert (
        record("Pendulum-v1", lambda _: 2, seeds=[3, 4]) == dataset != record("Pendulum-v1", lambda _: 1, seeds=[3, 4])
    )


def test_a_vector_is_recorded_as_whole_episodes(trained):
    def episodes(dataset):
        data = load_file(dataset.path / "episodes-000000.safetensors")
        return sorted(own.tobytes() for own in np.split(data["observations"], data["episode_lengths"].cumsum()[:-1]))

    alone = record("gymnasium:CartPole-v1", trained, episodes=7)
    assert episodes(record(vector(AutoresetMode.NEXT_STEP), trained, episodes=7)) == episodes(alone)


def test_other_options_are_warned_of_and_a_sum_with_a_nan_is_unknown():
    run = experiment(Corridor, env_options={"length": 2})
    with pytest.warns(RuntimeWarning, match="trained with other options"):
        longer = evaluate(Corridor, run, episodes=2)
    with pytest.warns(RuntimeWarning, match="`length` is 2 there and 6 here"):
        longer.compare(evaluate(Corridor, run, episodes=2, env_options={"length": 2}))

    class Faulty(Corridor):
        def step(self, action):
            return *super().step(action)[:4], {"meter": np.nan if self.steps == 2 else 1.0}

    table = evaluate(Faulty, lambda _: 1, episodes=1).table
    assert np.isnan(table["sum/meter"][0]) and table["info/meter"] == [1]
