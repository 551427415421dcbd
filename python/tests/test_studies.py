import gc
import os
import signal
import threading
import weakref
from pathlib import Path
from xml.etree import ElementTree

import autodidact
import envpool
import gymnasium
import pandas as pd
import pytest
from autodidact import evaluate, history, report, sweep, tune
from small_runs import TINY, experiment
from toys import Breaks, BrokenError, Corridor

SMALL = TINY | {"test_episodes": 3}
VECTOR = {key: value for key, value in SMALL.items() if key != "n_envs"}


def model(folder):
    return Path(folder, "model.safetensors").read_bytes()


@pytest.mark.parametrize(
    ("make", "options"),
    [
        (lambda: "CartPole-v1", {}),
        (lambda: "gymnasium:CartPole-v1", {"processes": True}),
        (lambda: Corridor, {"env_options": {"length": 3}}),
        (Corridor, {}),
        (lambda: gymnasium.make_vec("CartPole-v1", 2), {}),
        (lambda: gymnasium.make_vec("CartPole-v1", 2, "sync"), {}),
        (lambda: envpool.make_gymnasium("CartPole-v1", num_envs=2, seed=7), {}),
        (lambda: "pettingzoo:classic/tictactoe-v3", {}),
    ],
)
def test_each_run_of_a_sweep_is_the_one_that_an_experiment_makes(make, options):
    options = options | (VECTOR if hasattr(make(), "num_envs") else SMALL)
    study = sweep("ppo", make(), seeds=[1, 2], grid={"epochs": [2]}, jobs=2, **options)
    table = pd.DataFrame(study.table)
    assert table[["agent", "epochs", "seed"]].values.tolist() == [["ppo", 2, 1], ["ppo", 2, 2]]
    options.pop("test_episodes")
    alone = autodidact.Experiment("ppo", make(), seed=2, epochs=2, run_dir="alone", **options)
    alone.train()
    assert model("alone") == model(table.run_dir[1]) != model(table.run_dir[0])
    assert alone.test(3).mean == table.test_mean[1]
    written = Path(table.run_dir[0], "model.safetensors").stat().st_mtime_ns
    assert sweep("ppo", make(), seeds=[1, 2], grid={"epochs": [2]}, test_episodes=3, **options) == study
    assert Path(table.run_dir[0], "model.safetensors").stat().st_mtime_ns == written


def test_environments_have_names_and_tests_of_their_own():
    envs = {"short": lambda length=1: Corridor(length), "long": lambda length=2: Corridor(length)}
    study = sweep(
        ["ppo", "a2c"],
        envs,
        eval_env_options={"length": 60},
        n_envs=2,
        n_steps=8,
        steps=32,
        test_episodes=2,
        quiet=True,
    )
    assert study.table["environment"] == ["short", "short", "long", "long"]
    assert study.table["test_mean"] == pytest.approx([-0.5] * 4)


@pytest.mark.parametrize("processes", [False, True])
def test_an_environments_exception_comes_back_as_itself_once_the_other_runs_are_done(processes):
    with pytest.raises(BrokenError) as raised:
        sweep("ppo", [Breaks, Corridor], processes=processes, **SMALL)
    assert "1 of 2 runs failed" in raised.value.__notes__[-1]
    assert report("runs").table["environment"] == ["Corridor"]


def test_ctrl_c_saves_every_run_of_a_sweep():
    options = TINY | {"steps": 1e9, "n_envs": 2}
    threading.Timer(1, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt, match="and saved"):
        sweep("ppo", "CartPole-v1", seeds=[1, 2], jobs=2, **options)
    assert len(list(Path("runs").glob("*/model.safetensors"))) == 2


class Effort(Corridor):
    """Pushing pays, and costs effort."""

    def step(self, action):
        return self.seen(), float(action), True, False, {"effort": int(action)}


def test_a_search_aims_at_a_metric():
    search = (
        {"generations": 1, "scoring_seeds": 1, "check_seeds": 1}
        | SMALL
        | {"steps": 600, "test_episodes": 40, "test_sampling": True}
    )
    space = {"learning_rate": [1e-9, 1e-2]}
    assert tune("ppo", Effort, space, **search).settings == {"learning_rate": 1e-2}
    found = tune("ppo", Effort, space, metric="effort", lowest=True, **search)
    assert found.settings == {"learning_rate": 1e-9} and 0.25 < found.score < 0.75
    assert found.table["learning_rate"] == [1e-9, 1e-2] and found.table["score"][1] > 0.9
    assert experiment(Effort, preset=found.preset).settings["learning_rate"] == 1e-9
    with pytest.raises(ValueError, match="did you mean `effort`"):
        tune("ppo", Effort, space, metric="efort", **search)
    with pytest.raises(TypeError, match="for a range"):
        tune("ppo", Effort, {"learning_rate": (1e-5, 1e-2)})


def test_a_report_draws_a_baseline_and_compares_the_runs_with_it():
    study, rule = sweep("ppo", Corridor, seeds=[1, 2], **SMALL), evaluate(Corridor, lambda _: 1, episodes=1)
    shown = report(study, baselines={"<b>rule": rule, "idle": -2})
    assert shown.comparisons["against"] == ["<b>rule", "idle"] and shown.comparisons["probability"][1] == 1
    assert "0.94" in str(shown) and "<b>" not in shown._repr_html_() and "data:image/svg" in shown._repr_html_()
    shown.save("curves.svg")
    assert {"<b>rule", "idle"} < {text.strip() for text in ElementTree.parse("curves.svg").getroot().itertext()}
    of_length = report(study, metric="ep_len_mean", lowest=True, baselines={"rule": rule, "idle": 51})
    assert of_length.comparisons["probability"][0] == 1 and "Corridor rule 6.00" in " ".join(str(of_length).split())
    for baselines, message in [
        ({"other": evaluate("CartPole-v1", "random")}, "no run is"),
        ({"ppo": 1}, "already the label"),
        ({"rule": evaluate(Corridor, "random", env_options={"length": 2})}, "`length` is 6 there and 2 here"),
    ]:
        with pytest.raises(ValueError, match=message):
            report(study, baselines=baselines)


def test_a_logger_gets_the_rows_of_the_history():
    rows = []
    run = experiment(
        Corridor, logdir="runs", steps=6400, logger=lambda row, step: rows.append({"time/total_timesteps": step} | row)
    )
    run.train(), run.test(2)
    pd.testing.assert_frame_equal(pd.DataFrame(run.history()), pd.DataFrame(rows), check_like=True)
    episodes = pd.DataFrame(history(run.run_dir, episodes=True))
    assert (
        len(episodes) > 10
        and (episodes["return"] == (episodes["info/is_success"] - episodes["length"] / 100).round(6)).all()
    )


def test_mlflow_takes_the_rows_as_they_come(monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    import mlflow

    mlflow.set_tracking_uri(Path("store").absolute().as_uri())
    with mlflow.start_run() as tracked:
        run = experiment("CartPole-v1", logdir="runs", steps=6400, logger=mlflow.log_metrics)
        run.train()
    stored = mlflow.MlflowClient().get_metric_history(tracked.info.run_id, "rollout/ep_rew_mean")
    logged = pd.DataFrame(run.history())[["time/total_timesteps", "rollout/ep_rew_mean"]].dropna()
    assert len(logged) > 1 and sorted([own.step, own.value] for own in stored) == logged.values.tolist()


def test_a_loggers_exception_comes_back_as_itself_with_the_run_saved():
    def offline(row, step):
        if step > 3000:
            raise ConnectionError

    run = experiment("CartPole-v1", logdir="runs", steps=6400, logger=offline)
    with pytest.raises(ConnectionError):
        run.train()
    run.close()
    steps = []
    autodidact.Experiment.resume(run.run_dir, logger=lambda _, step: steps.append(step), quiet=True).train()
    assert 4000 < steps[0] <= steps[-1] == 6400


def test_an_experiment_that_its_logger_refers_to_is_collected():
    def make():
        run = experiment("CartPole-v1", logger=lambda *_: run)
        return weakref.ref(run)

    reference = make()
    gc.collect()
    assert reference() is None


@pytest.mark.parametrize(("own", "other"), [(7, 9), ([7, 30], [8, 31])])
def test_an_envpool_trains_from_its_own_seeds_and_the_runs_and_resumes_exactly(own, other):
    def pool(seed):
        return envpool.make_gymnasium("Pendulum-v1", num_envs=2, seed=seed, max_episode_steps=5)

    def returns(env, seed, folder, steps=None):
        with experiment(env, seed=seed, run_dir=folder) as run:
            run.train(steps)
            return run.history(episodes=True)["return"]

    first = returns(env := pool(own), 0, "first")
    assert returns(env, 0, "again") == first
    assert not set(first) & {*returns(env, 1, "seed"), *returns(pool(other), 0, "pool")}
    returns(env, 0, "broken", 26)
    assert returns(env, 0, "broken") == first
