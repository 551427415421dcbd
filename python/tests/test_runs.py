import gc
import os
import signal
import subprocess
import sys
import warnings
import weakref
from collections import Counter, OrderedDict, defaultdict, deque
from pathlib import Path

import autodidact
import numpy as np
import pytest
from autodidact import Callback, Experiment
from test_training import SMALL, trained, weights
from toys import BrokenError, Corridor


class Paying(Corridor):
    """Nothing that can be seen from outside says what it pays."""

    def __init__(self, pay):
        super().__init__()
        self._pay = lambda: pay

    def step(self, action):
        return self.seen(), self._pay(), True, False, {}


def test_two_tasks_that_look_alike_are_two_runs():
    experiments = [Experiment("ppo", Paying(pay), **SMALL | {"steps": 256}) for pay in (1, -7)]
    assert [experiment.train().recent_return for experiment in experiments] == [1, -7]
    assert [experiment.test(2).mean for experiment in experiments] == [1, -7]
    assert experiments[1].run_dir.name == f"{experiments[0].run_dir.name}_2"


def test_an_unfinished_run_is_named_and_goes_on_only_when_asked(capsys):
    first = Experiment("ppo", Corridor, **SMALL)
    first.train(1024)
    second = Experiment("ppo", Corridor, **SMALL | {"quiet": False})
    [line] = [line for line in capsys.readouterr().err.splitlines() if "holds an unfinished run" in line]
    assert line.startswith(str(first.run_dir))
    assert "`resume=True`" in line
    second.train(512)
    resumed = Experiment("ppo", Corridor, resume=True, **SMALL)
    assert (resumed.run_dir, resumed.train().steps) == (second.run_dir, 4096)
    assert weights(resumed) == weights(trained(Corridor))


def test_another_first_call_moves_to_a_folder_of_its_own():
    first = Experiment("ppo", "CartPole-v1", quiet=True)
    first.train(1024)
    second = Experiment("ppo", "CartPole-v1", quiet=True)
    assert second.run_dir == first.run_dir
    assert second.train(512).steps == 512
    assert second.run_dir != first.run_dir
    assert (second.run_dir / "model.safetensors").read_bytes() == weights(second)


def test_training_past_the_budget_learns_and_keeps_the_finished_model():
    experiment = Experiment("ppo", "CartPole-v1", steps=2048, threads=1, quiet=True)
    experiment.train()
    finished, before = weights(experiment), experiment.test(20).mean
    experiment.train(30_000)
    assert (experiment.run_dir / "model-2048.safetensors").read_bytes() == finished
    assert experiment.settings["schedule_steps"] == 32_048
    assert experiment.test(20).mean > max(before, 400)


def test_quiet_hides_no_warning_and_a_filter_can_make_one_an_error():
    with pytest.warns(RuntimeWarning, match="nothing is learned") as caught:
        Experiment("dqn", "CartPole-v1", steps=10, logdir=None, quiet=True).train()
    assert caught[0].filename == __file__
    with warnings.catch_warnings(action="error"), pytest.raises(RuntimeWarning, match="nothing is learned"):
        Experiment("dqn", "CartPole-v1", steps=10, logdir=None, quiet=True).train()


SIGNALLED = """
import os, sys, autodidact, toys

class Signalled(toys.Corridor):
    steps_left = 1001

    def step(self, action):
        Signalled.steps_left -= 1
        if Signalled.steps_left == 0:
            os.kill(os.getpid(), int(sys.argv[1]))
        return super().step(action)

autodidact.Experiment("ppo", Signalled, name="Corridor", run_dir="run", n_envs=4, n_steps=32, steps=4096, threads=1).train()
print("went on")
"""


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_a_signal_saves_the_run_before_it_ends_the_process(number):
    def heed():
        signal.signal(number, signal.SIG_DFL)

    command = [sys.executable, "-c", SIGNALLED, str(int(number))]
    ended = subprocess.run(command, capture_output=True, text=True, check=False, preexec_fn=heed)
    assert (ended.returncode, ended.stdout) == (-number, "")
    assert f"stopped by signal {int(number)}, and saved at step 1004" in ended.stderr
    resumed = Experiment.resume("run", Corridor, quiet=True)
    resumed.train()
    assert weights(resumed) == weights(trained(Corridor))


@pytest.mark.parametrize("processes", [False, True])
def test_a_tasks_exception_leaves_a_checkpoint_of_that_step(processes):
    class Fragile(Corridor):
        taken = 0

        def step(self, action):
            self.taken += 1
            if self.taken == 700 and not os.path.exists("mended"):
                raise BrokenError
            return super().step(action)

    with pytest.raises(BrokenError):
        Experiment("ppo", Fragile, processes=processes, **SMALL).train()
    Path("mended").touch()
    resumed = Experiment("ppo", Fragile, processes=processes, resume=True, **SMALL)
    progress = resumed.train()
    assert round(progress.steps_per_second * progress.seconds) == 4096 - 2800
    assert resumed.test(2).mean == pytest.approx(0.94)


class Keeps(Callback):
    def __init__(self, kept=None):
        self.kept = kept

    def state_dict(self):
        return {"kept": self.kept}


def test_a_callbacks_state_comes_back_as_the_same_values():
    kept = {
        3: (1, [2.5, None], "None"),
        (0, 1): {np.int16(4), b"\xff"},
        "arrays": [np.arange(6, dtype=np.float32).reshape(2, 3), np.float64(0.1), np.zeros((0, 2), bool)],
        "others": [deque([1], maxlen=5), Counter("aab"), OrderedDict(b=1, a=2), frozenset([1]), float("inf"), 2**80],
        "lookalike": {"__autodidact__": ["tuple", []]},
    }
    Experiment("ppo", Corridor, callbacks=Keeps(kept), **SMALL).train(128)
    Experiment("ppo", Corridor, callbacks=(again := Keeps()), resume=True, **SMALL)
    kept[0, 1], found = sorted(map(repr, kept[0, 1])), again.kept
    assert repr(found | {(0, 1): sorted(map(repr, found[0, 1]))}) == repr(kept)


@pytest.mark.parametrize("kept", [defaultdict(int), object(), np.array([{}])])
def test_a_state_that_would_come_back_otherwise_is_refused_before_training(kept):
    class Unplayed(Corridor):
        def step(self, action):
            raise AssertionError("training has begun")

    with pytest.raises(TypeError, match=r"state_dict\(\)\['kept'\] holds a"):
        Experiment("ppo", Unplayed, callbacks=Keeps(kept), **SMALL).train()


def test_saving_over_a_runs_own_files_is_refused():
    experiment = Experiment("ppo", "CartPole-v1", steps=256, quiet=True)
    experiment.train()
    for name in ("monitor.csv", "model.safetensors", "checkpoint/state.safetensors"):
        before = (experiment.run_dir / name).read_bytes()
        with pytest.raises(ValueError, match="part of a run's record"):
            experiment.save(experiment.run_dir / name)
        assert (experiment.run_dir / name).read_bytes() == before


def test_an_experiment_that_its_callback_refers_to_is_collected():
    class Holds(Callback):
        def on_update(self, run):
            self.folder = self.experiment.run_dir

    callback = Holds()
    callback.experiment = Experiment("ppo", "CartPole-v1", steps=1024, callbacks=callback, quiet=True)
    callback.experiment.train()
    folder, reference = callback.folder, weakref.ref(callback.experiment)
    del callback
    gc.collect()
    assert reference() is None
    assert Experiment.resume(folder, quiet=True).train().steps == 1024


def test_a_dataset_alone_is_learned_and_resumed_as_on_the_command_line(command):
    command("rollout", "CartPole-v1", "--steps", 300, "--out", "logs")
    with Experiment("iql", "dataset", dataset="logs", steps=60, threads=1, quiet=True) as experiment:
        experiment.train(20)
    resumed = Experiment.resume(experiment.run_dir, quiet=True)
    assert resumed.train().steps == 60
    command("train", "dataset", "iql", "--dataset", "logs", "--steps", 60, "--threads", 1, "--run-dir", "theirs")
    assert Path("theirs/model.safetensors").read_bytes() == weights(resumed)
    assert autodidact.load("theirs").act([0.0] * 4) in (0, 1)
    with pytest.raises(ValueError, match="needs `dataset=FOLDER`"):
        Experiment("iql", "dataset")
