from pathlib import Path

import autodidact
import gymnasium
import numpy as np
import pandas as pd
import pytest
from autodidact import dataset_from_arrays, evaluate, imitate, record
from gymnasium import spaces
from safetensors.numpy import load_file
from toys import Noise

COLUMNS = {"observations": ["level", "flow"], "actions": ["valve"], "rewards": "profit"}
VALVE = spaces.Box(0, 100, (1,))


def log(**changes):
    rows = {"level": np.arange(6.0), "flow": 0.5, "valve": [10, 20, 30, 40, 50, 60], "profit": np.arange(6.0) / 2}
    return pd.DataFrame(rows | changes)


def arrays(dataset):
    return {name: own.tolist() for name, own in load_file(dataset.path / "episodes-000000.safetensors").items()}


@pytest.mark.parametrize(
    ("ends", "lengths", "valves", "finals", "terminated"),
    [
        ({}, [5], [10, 20, 30, 40, 50], [5], [0, 0, 0, 0, 0]),
        ({"truncated": [0, 0, 1, 0, 0, 0]}, [2, 2], [10, 20, 40, 50], [2, 5], [0, 0, 0, 0]),
        ({"episode": list("aaabbb")}, [2, 2], [10, 20, 40, 50], [2, 5], [0, 0, 0, 0]),
        ({"episode": pd.to_datetime(["2027-01-01"] * 5 + ["2027-01-02"])}, [4], [10, 20, 30, 40], [4], [0, 0, 0, 0]),
        (
            {"terminated": [False, True, True, False, False, False]},
            [2, 1, 2],
            [10, 20, 30, 40, 50],
            [1, 2, 5],
            [0, 1, 1, 0, 0],
        ),
    ],
)
def test_a_step_ends_in_the_next_row_of_its_episode(ends, lengths, valves, finals, terminated):
    data = arrays(dataset_from_arrays(log(**ends), **COLUMNS, **{key: key for key in ends}, action_space=VALVE))
    assert (data["episode_lengths"], np.ravel(data["actions"]).tolist(), data["terminated"]) == (
        lengths,
        valves,
        terminated,
    )
    assert [level for level, _ in data["final_observations"]] == finals
    assert (
        data["rewards"] == [(valve - 10) / 20 for valve in valves] == [level / 2 for level, _ in data["observations"]]
    )


def test_next_observations_keep_every_row_and_show_a_gap():
    table = log(after=[1, 2, 9, 4, 5, 6])
    data = arrays(dataset_from_arrays(table, **COLUMNS, next_observations=["after", "flow"], action_space=VALVE))
    assert (data["episode_lengths"], data["final_observations"]) == ([3, 3], [[9, 0.5], [6, 0.5]])


def test_arrays_tables_and_the_command_give_one_dataset(command):
    table = log()
    named = dataset_from_arrays(table, **COLUMNS, action_space=VALVE)
    for observations in (
        table[["level", "flow"]],
        table[["level", "flow"]].to_numpy(),
        table[["level", "flow"]].apply(list, axis=1),
    ):
        assert (
            dataset_from_arrays(
                observations=observations, actions=table.valve, rewards=list(table.profit), action_space=VALVE
            )
            == named
        )
    table.rename(columns=str.upper).to_csv("log.csv", sep=";", decimal=",")
    flags = [
        "--observations",
        "level,flow",
        "--actions",
        "valve",
        "--rewards",
        "profit",
        "--action-bounds",
        "0,100",
        "--out",
        "set",
    ]
    assert command("import", "log.csv", *flags) == {"steps": 5, "episodes": 1}
    assert arrays(autodidact.Dataset(Path("set"), 1, 5)) == arrays(named)


def test_a_log_in_the_tasks_own_values_is_the_dataset_that_record_makes():
    observations = spaces.Dict(
        kind=spaces.Discrete(3, start=-1), place=spaces.Box(-1, 1, (2,)), view=spaces.Box(0, 255, (4, 5, 3), np.uint8)
    )
    env, seen = Noise(observations, spaces.Dict(push=spaces.Box(-1, 1, (1,)), gear=spaces.Discrete(3, start=5))), []

    def rule(observation):
        seen.append(observation)
        return {"gear": 6 + observation["kind"], "push": observation["place"][:1]}

    recorded = arrays(record(env, rule, episodes=1))
    columns = {name: np.array([own[name] for own in seen]) for name in ["view", "place", "kind"]}
    actions = {"push": columns["place"][:, 0], "gear": 6 + columns["kind"]}
    logged = arrays(
        dataset_from_arrays(
            observations=columns, actions=actions, rewards=recorded["rewards"], terminated=np.arange(8) == 7, env=env
        )
    )
    assert logged | {"final_observations": 0} == recorded | {"final_observations": 0}


@pytest.mark.parametrize(
    ("changes", "arguments", "message"),
    [
        ({"flow": [0, 0, 0, np.nan, 0, 0]}, {}, "row 3: `flow` is NaN"),
        ({"profit": [0, 1e300, 0, 0, 0, 0]}, {}, "row 1: `profit` is 1e300"),
        ({"flow": pd.array([0, 0, None, 0, 0, 0], "Int64")}, {}, "row 2: `flow` is"),
        ({"flow": [0, 0, 0, 0, "Bad Input", 0]}, {}, "row 4: `flow` is 'Bad Input', which is not a number"),
        ({"valve": [0, 0, 100.5, 0, 0, 0]}, {}, "row 2: `valve` is 100.5, and the action must be from 0 to 100"),
        (
            {},
            {"action_space": spaces.Discrete(50, start=1)},
            "row 5: `valve` is 60, and the action must be a whole number from 1 to 50",
        ),
        ({}, {"rewards": "Profit"}, "no column `Profit`; did you mean `profit`"),
        ({}, {"rewards": np.zeros(4)}, "row 4: `rewards` has no value, since `level` has 6 rows and `rewards` has 4"),
        ({}, {"observations": [[1, 2]] * 5 + [[1]]}, "row 5: `observations` has another shape"),
        ({}, {"observations": np.where(np.eye(6, 2, -3), np.nan, 0)}, r"row 3: `observations\[0\]` is NaN"),
        ({}, {"actions": ["valve", "flow"]}, "has 1 values, and the log has 2 columns"),
        ({}, {"action_space": None}, "give `env`, or else `action_space`"),
        ({"end": [0, 2, 0, 0, 0, 0]}, {"terminated": "end"}, "row 1: `end` is 2, and must be 0 or 1"),
        ({"unit": list("ababab")}, {"episode": "unit"}, "row 2: `unit` goes back to an earlier episode"),
        ({"unit": [1, 1, np.nan, 2, 2, 2]}, {"episode": "unit"}, "row 2: `unit` is missing"),
        ({"unit": range(6)}, {"episode": "unit"}, "6 rows have no step"),
        ({"flow": pd.date_range("2027", periods=6)}, {}, "`flow` holds times"),
    ],
)
def test_a_bad_log_is_refused_by_its_row_and_column_and_leaves_nothing(changes, arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        dataset_from_arrays(log(**changes), **COLUMNS | {"action_space": VALVE} | arguments, folder="set")
    assert not Path("set").exists()


def test_one_long_episode_of_a_rule_is_cloned_and_serves_an_experiment():
    def rule(observation):
        return np.clip([-0.5 * observation[2] + 2 * observation[1]], -2, 2)

    env, rows = gymnasium.make("Pendulum-v1", max_episode_steps=-1), []
    for step in range(4000):
        if step % 50 == 0:
            observation, _ = env.reset(seed=step)
        rows.append((observation, action := rule(observation), (result := env.step(action))[1]))
        observation = result[0]
    observations, actions, rewards = map(np.array, zip(*rows, strict=True))
    dataset = dataset_from_arrays(observations=observations, actions=actions, rewards=rewards, env="Pendulum-v1")
    clone = imitate("sac", dataset, hidden_layers=[32, 32], epochs=60, quiet=True)
    assert (dataset.episodes, dataset.steps) == (1, 3999)
    assert np.abs(autodidact.load(clone).predict(observations, deterministic=True)[0] - actions).mean() < 0.1
    assert imitate("sac", dataset, hidden_layers=[32, 32], epochs=60, quiet=True) == clone
    run = autodidact.Experiment("sac", "Pendulum-v1", weights_from=clone, dataset=dataset, quiet=True)
    assert run.test(3) == evaluate("Pendulum-v1", clone, episodes=3)


def test_columns_that_pass_their_bounds_are_warned_of_and_a_module_is_no_part_of_an_id():
    table = pd.DataFrame({"level": [0.0, 7.0], "push": [0, 1], "profit": 0.0})
    with pytest.warns(RuntimeWarning, match="`level` has 7, and that value of the observation is from 0 to 1"):
        dataset = dataset_from_arrays(
            table, observations=table.columns[:1], actions="push", rewards="profit", env="gymnasium:toys:Corridor-v0"
        )
    assert autodidact.Experiment("iql", "Corridor-v0", dataset=dataset, quiet=True).train(2).updates == 2
