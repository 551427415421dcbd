"""A message offers only what could have been meant, in the words of the interface that was called."""

import inspect
import re
from pathlib import Path

import pytest
import stable_baselines3
from autodidact import Experiment

TASKS = {"ppo": "CartPole-v1", "a2c": "CartPole-v1", "dqn": "CartPole-v1", "sac": "Pendulum-v1", "td3": "Pendulum-v1"}


def refusal(agent, env=None, **options):
    with pytest.raises((ValueError, TypeError, OSError)) as raised:
        Experiment(agent, env or TASKS[agent], logdir=None, quiet=True, **options).train(10)
    return str(raised.value)


@pytest.mark.parametrize(
    ("agent", "theirs", "ours"),
    [
        ("ppo", "gamma", "discount_factor"),
        ("ppo", "batch_size", "minibatch_size"),
        ("ppo", "n_epochs", "epochs"),
        ("ppo", "ent_coef", "entropy_coefficient"),
        ("ppo", "clip_range_vf", "value_clip_range"),
        ("a2c", "vf_coef", "value_coefficient"),
        ("a2c", "rms_prop_eps", "optimizer_epsilon"),
        ("dqn", "n_steps", "return_steps"),
        ("dqn", "learning_starts", "replay_start_size"),
        ("dqn", "target_update_interval", "target_period_updates"),
        ("dqn", "exploration_fraction", "exploration"),
        ("sac", "ent_coef", "initial_temperature"),
        ("sac", "tau", "polyak_rate"),
        ("td3", "policy_delay", "actor_period_updates"),
    ],
)
def test_a_name_of_stable_baselines3_gets_its_counterpart(agent, theirs, ours):
    assert theirs in inspect.signature(getattr(stable_baselines3, agent.upper())).parameters
    assert f"; here it is `{ours}`" in refusal(agent, **{theirs: 1})


@pytest.mark.parametrize("agent", TASKS)
def test_no_other_name_of_stable_baselines3_gets_a_guess(agent):
    ours = {
        *Experiment(agent, TASKS[agent], logdir=None, quiet=True).settings,
        *inspect.signature(Experiment).parameters,
    }
    theirs = inspect.signature(getattr(stable_baselines3, agent.upper())).parameters.keys() - ours - {"device"}
    assert {name: text for name in theirs if "did you mean" in (text := refusal(agent, **{name: 1}))} == {}


def test_every_name_in_the_manuals_table_gets_the_setting_of_its_row():
    page = (Path(__file__).parents[2] / "docs/python.md").read_text()
    rows = [
        row.split("|")[1:4]
        for row in page.split("## Settings")[1].split("\n## ")[0].splitlines()
        if "`" in row and "|" in row
    ]
    assert len(rows) > 10
    for here, *others in rows:
        ours = re.findall(r"`([a-z_]+)", here)
        for name in set(re.findall(r"`([a-z_]+)`", "".join(others))) - {*ours, "minibatches", "n_steps"}:
            offers = {re.search(r"here it is `(\w+)`|$", refusal(agent, **{name: 1}))[1] for agent in TASKS}
            assert offers & set(ours), name


def test_a_name_that_is_like_none_gets_the_choices():
    assert re.search("unknown layer `softsign`; choose from .*tanh", refusal("ppo", layers=["softsign"]))
    assert re.search("unknown agent `muzero`; choose from .*ppo", refusal("muzero", "CartPole-v1"))
    assert refusal("ppo", "Warehouse").endswith("`autodidact list environments` names those that are built in")


def test_a_remedy_names_pythons_arguments():
    Path("empty").mkdir()
    assert "`from_minari`" in refusal("dqn", dataset="empty")
    assert refusal("dqn", hindsight_goals=4).endswith("`desired_goal`, and `compute_reward`")


def test_a_misnamed_argument_gets_the_argument_and_no_setting_is_taken_for_one():
    assert refusal("ppo", eval_evry=1) == "unknown argument `eval_evry`; did you mean `eval_every`?"
    assert refusal("ppo", tensorboard_log="logs") == "unknown argument `tensorboard_log`; here it is `logdir`"
    for agent, task in TASKS.items():
        settings = Experiment(agent, task, logdir=None, quiet=True).settings
        assert Experiment(agent, task, logdir=None, quiet=True, **settings).settings == settings
