import csv

import pytest
from autodidact import Callback, Experiment
from test_training import SMALL, weights
from toys import Slippery


class Curriculum(Callback):
    """Lengthens the corridor at every twentieth success."""

    def __init__(self):
        self.successes = 0

    def on_start(self, run):
        run.set_parameter("length", 1)

    def on_episode(self, run, episode, info):
        self.successes += info["is_success"]
        run.set_parameter("length", 1 + self.successes // 20)
        run.log("successes", self.successes)

    def state_dict(self):
        return {"successes": self.successes}


def test_a_curriculum_resumes_to_the_same_bits_and_is_tested_at_full_difficulty():
    def run(folder, steps):
        callback = Curriculum()
        experiment = Experiment("ppo", Slippery, run_dir=folder, callbacks=callback, **SMALL)
        experiment.train(steps)
        return experiment, callback.successes

    whole, successes = run("whole", 4096)
    run("parts", 1500)
    resumed, successes_again = run("parts", 4096)
    assert successes == successes_again > 100
    assert weights(whole) == weights(resumed)
    assert resumed.test(2).info["length"] == 6
    with (whole.run_dir / "progress.csv").open() as file:
        row = [row for row in csv.DictReader(file) if row["parameters/length"]][-1]
    assert float(row["parameters/length"]) == 1 + successes // 20
    assert float(row["custom/successes"]) > 100


def test_a_callback_reads_saves_and_stops_and_cannot_keep_the_run():
    class Watches(Callback):
        def on_evaluation(self, run, evaluation):
            self.run, self.seen = run, (len(evaluation.episodes), run.metric("length"), run.progress.steps)
            assert run.logged("eval/mean_reward") == pytest.approx(evaluation.mean)
            assert run.policy().act([0.0]) in (0, 1)
            run.save_model("mine")
            run.stop()

    callback = Watches()
    experiment = Experiment("ppo", Slippery, eval_every=1024, eval_episodes=3, callbacks=[callback], **SMALL)
    assert experiment.train().steps == 1024
    assert callback.seen == (3, 6, 1024)
    assert (experiment.run_dir / "mine.safetensors").exists()
    with pytest.raises(ValueError, match="only until that callback returns"):
        callback.run.stop()
