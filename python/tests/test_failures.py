import os
import signal
import time
import traceback
from pathlib import Path

import autodidact
import gymnasium
import numpy as np
import pytest
from autodidact import Callback, Experiment
from gymnasium import spaces
from test_training import SMALL, trained, weights
from toys import Breaks, BrokenError, Corridor, Noise, Slippery


def test_an_environments_exception_comes_back_with_its_traceback_and_its_place():
    with pytest.raises(BrokenError, match="the motor is on fire") as caught:
        trained(Breaks)
    assert traceback.extract_tb(caught.tb)[-1].line == 'raise BrokenError("the motor is on fire")'
    assert "environment 0 of Breaks (seed " in caught.value.__notes__[0]


def test_one_from_another_process_comes_back_as_its_own_type():
    with pytest.raises(BrokenError, match="the motor is on fire") as caught:
        trained(Breaks, processes=True)
    assert 'raise BrokenError("the motor is on fire")' in caught.value.__notes__[0]


def test_a_callbacks_exception_is_the_very_same_and_leaves_a_checkpoint():
    failure = KeyError("no such thing")

    class Fails(Callback):
        def on_update(self, run):
            if run.progress.steps == 512:
                raise failure

    experiment = Experiment("ppo", Slippery, callbacks=[Fails()], **SMALL)
    with pytest.raises(KeyError) as caught:
        experiment.train()
    assert caught.value is failure
    resumed = Experiment("ppo", Slippery, callbacks=[Fails()], resume=True, **SMALL)
    resumed.train()
    assert weights(resumed) == weights(trained(Slippery))


def test_ctrl_c_within_a_step_ends_that_step_and_loses_nothing():
    class Interrupted(Slippery):
        steps_left = 1001

        def step(self, action):
            Interrupted.steps_left -= 1
            if Interrupted.steps_left == 0:
                os.kill(os.getpid(), signal.SIGINT)
            return super().step(action)

    experiment = Experiment("ppo", Interrupted, name="Slippery", **SMALL)
    with pytest.raises(KeyboardInterrupt, match="saved at step 1004"):
        experiment.train()
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    assert experiment.train().steps == 4096
    assert weights(experiment) == weights(trained(Slippery))


@pytest.fixture
def alarm():
    """Has a handler called soon."""

    def set_off(handler):
        signal.signal(signal.SIGALRM, handler)
        signal.setitimer(signal.ITIMER_REAL, 0.3)

    yield set_off
    signal.signal(signal.SIGALRM, signal.SIG_DFL)


def ctrl_c(*_):
    signal.raise_signal(signal.SIGINT)


def test_ctrl_c_stops_a_native_task_and_its_test(alarm):
    experiment = Experiment("ppo", "CartPole-v1", steps=1e12, quiet=True)
    for work in (experiment.train, lambda: experiment.test(1e7)):
        alarm(ctrl_c)
        with pytest.raises(KeyboardInterrupt, match="saved at step"):
            work()
    assert experiment.train(1000).steps > 1000


def test_what_a_signal_handler_raises_comes_back_after_a_checkpoint(alarm):
    def leave(*_):
        raise SystemExit(7)

    experiment = Experiment("ppo", "CartPole-v1", steps=1e12, quiet=True)
    alarm(leave)
    with pytest.raises(SystemExit, match="7"):
        experiment.train()
    assert (experiment.run_dir / "model.safetensors").exists()


@pytest.mark.parametrize("processes", [False, True])
def test_ctrl_c_gives_up_on_an_environment_that_hangs(alarm, monkeypatch, processes):
    class Hangs(Corridor):
        def step(self, action):
            time.sleep(1000)

    monkeypatch.setattr(autodidact._console, "PATIENCE_SECONDS", 0.2)
    experiment = Experiment("ppo", Hangs, processes=processes, **SMALL)
    alarm(ctrl_c)
    with pytest.raises(KeyboardInterrupt):
        experiment.train()


class OldApi(Corridor):
    def step(self, action):
        return self.seen(), 0.0, False, {}


class NotANumber(Corridor):
    def step(self, action):
        return np.array([np.nan], np.float32), 0.0, False, False, {}


class Locked(Corridor):
    def __init__(self):
        self.cable = (line for line in ())


class Misspelt(Callback):
    def on_step(self, run):
        pass


@pytest.mark.parametrize(
    ("agent", "env", "options", "kind", "message"),
    [
        ("pop", "CartPole-v1", {}, ValueError, "did you mean `ppo`"),
        ("ppo", "CartPol-v1", {}, ValueError, "did you mean `CartPole-v1`"),
        ("td3", "CartPole-v1", {}, ValueError, "these agents fit it"),
        ("ppo", "CartPole-v1", {"learning_rat": 1}, ValueError, "did you mean `learning_rate`"),
        ("ppo", "CartPole-v1", {"learning_rate": print}, TypeError, "`learning_rate` cannot be"),
        ("ppo", "CartPole-v1", {"seed": -1}, ValueError, "`seed` must be a whole number"),
        ("ppo", "CartPole-v1", {"steps": "many"}, TypeError, "`steps` must be a number"),
        ("ppo", "CartPole-v1", {"device": "cuda"}, ValueError, "trains on the CPU"),
        ("ppo", "CartPole-v1", {"preset": "absent.toml"}, OSError, "absent.toml"),
        ("ppo", "CartPole-v1", {"callbacks": [print]}, TypeError, "subclass of `autodidact.Callback`"),
        ("ppo", "CartPole-v1", {"callbacks": Misspelt()}, TypeError, "`on_step` would never be called"),
        (Corridor, "ppo", {}, TypeError, "the agent's name"),
        ("ppo", 7, {}, TypeError, "not a int"),
        ("ppo", lambda: None, {}, TypeError, "not a NoneType"),
        ("ppo", Locked(), {}, TypeError, "give a function that makes one"),
        ("ppo", Corridor(), {"env_options": {"length": 3}}, ValueError, "takes no option `length`"),
        ("ppo", OldApi, {}, ValueError, "`step` returned 4 values"),
        ("ppo", NotANumber, {}, ValueError, "value 0 of the observation is NaN"),
        ("ppo", Noise(spaces.Text(3), spaces.Discrete(2)), {}, ValueError, "is a Text space"),
        (
            "ppo",
            gymnasium.vector.SyncVectorEnv([Corridor] * 2),
            {"n_envs": 3},
            ValueError,
            "this vector environment has 2",
        ),
    ],
)
def test_bad_input_is_refused_with_its_cause(agent, env, options, kind, message):
    with pytest.raises(kind, match=message):
        Experiment(agent, env, quiet=True, **options).train(100)


def test_a_file_that_is_no_model_is_refused():
    Path("notes.txt").write_text("hello")
    with pytest.raises(ValueError, match=r"notes\.txt"):
        autodidact.load("notes.txt")
    with pytest.raises(OSError, match="absent"):
        autodidact.load("absent.safetensors")
