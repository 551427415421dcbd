"""What a release wrote from Python and from its command line still opens, and goes on as it would have there."""

import json
import shutil
import sys
import tomllib
from pathlib import Path

import autodidact
import pytest
from autodidact import Experiment

FIXTURES = Path(__file__).parents[2] / "tests/fixtures/df129d9/python"
EXPECTED = json.loads((FIXTURES / "expected.json").read_text())
sys.path.append(str(FIXTURES))
import stored_tasks


def near(expected):
    # Another CPU rounds otherwise.
    return pytest.approx(expected, abs=1e-3)


def copied(name):
    return shutil.copytree(FIXTURES / name, Path(name))


@pytest.mark.filterwarnings("error:.*(changed|new episode)")
@pytest.mark.parametrize("name", EXPECTED["runs"])
def test_a_run_opens_and_resumes_to_its_own_budget(name):
    expected, folder = EXPECTED["runs"][name], copied(name)
    task, logs = expected["task"], {path: path.read_text() for path in folder.glob("monitor.csv")}
    assert stored_tasks.answers(autodidact.load(folder), task) == near(expected["stored"])

    env = getattr(stored_tasks, task) if expected["is_class"] else None
    callbacks = [stored_tasks.Lengthens()] if expected["has_callback"] else []
    with Experiment.resume(folder, env, callbacks=callbacks) as experiment:
        assert stored_tasks.answers(experiment.policy(), task) == near(expected["stored"])
        assert experiment.train().steps == expected["steps"]
        if "resumed" in expected:
            assert stored_tasks.answers(autodidact.load(folder), task) == near(expected["resumed"])
            assert experiment.test(3).mean == near(expected["test_mean"])
    assert [callback.state_dict() for callback in callbacks] == expected["callback_states"]
    for path, text in logs.items():
        assert path.read_text().startswith(text)


@pytest.mark.parametrize("name", ["finished", "extended", "evaluated", "shared-agent", "nested", "masked-dqn"])
def test_the_command_line_resumes_a_run_as_python_does(name, command, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(FIXTURES))
    expected, folder = EXPECTED["runs"][name], copied(name)
    assert command("resume", folder)["steps"] == expected["steps"]
    assert stored_tasks.answers(autodidact.load(folder), expected["task"]) == near(expected["resumed"])


@pytest.mark.parametrize("path", EXPECTED["models"])
def test_a_model_answers_as_it_did(path):
    expected = EXPECTED["models"][path]
    assert stored_tasks.answers(autodidact.load(FIXTURES / path), expected["task"]) == near(expected["answers"])


@pytest.mark.parametrize("path", EXPECTED["policies"])
def test_an_exported_policy_acts_as_it_did(path):
    expected = EXPECTED["policies"][path]
    assert stored_tasks.actions(autodidact.load(FIXTURES / path), expected["task"]) == near(expected["actions"])


def test_a_dataset_and_a_model_start_new_runs():
    task, small = "gymnasium:stored_tasks:stored/Offsets-v0", {"hidden_layers": [3], "logdir": None, "quiet": True}
    assert Experiment("iql", task, dataset=FIXTURES / "dataset", steps=20, **small).train().updates == 20
    started = Experiment("ppo", task, weights_from=FIXTURES / "clone.safetensors", **small)
    assert stored_tasks.actions(started.policy(), "Offsets") == EXPECTED["models"]["clone.safetensors"]["answers"][:-8]


def test_a_sweep_is_reported_as_it_was_and_its_runs_are_finished(command):
    expected, folder = EXPECTED["sweep"], copied("sweep")
    assert command("report", folder) == expected["report"]
    for run in expected["result"]["runs"]:
        with Experiment.resume(run["run_dir"]) as experiment:
            assert (experiment.train().steps, experiment.test(3).mean) == (120, near(run["test_mean"]))


def test_a_searchs_winner_is_still_a_preset():
    result = EXPECTED["search"]["result"]
    settings = Experiment("ppo", "CartPole-v1", preset=FIXTURES / result["preset"], logdir=None).settings
    assert settings.items() >= tomllib.loads("\n".join(result["winner"]["settings"])).items()


@pytest.mark.parametrize("study", ["sweep", "search"])
def test_a_study_that_is_given_again_replaces_no_model(study, command):
    models = {
        path: stored_tasks.answers(autodidact.load(path), "CartPole-v1") for path in copied(study).rglob("model.*")
    }
    assert len(models) == 4
    command(*EXPECTED[study]["command"].split())
    assert {path: stored_tasks.answers(autodidact.load(path), "CartPole-v1") for path in models} == models
