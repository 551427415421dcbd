"""The hash of a task's source, by which a sweep knows that the task has changed."""

import subprocess
import sys
from pathlib import Path

from autodidact._bridge.digests import source_digest

TASK = """
import gymnasium
from toys import Corridor

class Priced(Corridor):
    def step(self, action):
        from shop.prices import COST
        seen, reward, *rest = super().step(action)
        return seen, {bonus} * reward - COST, *rest

gymnasium.register("Priced-v0", Priced)
"""
DIGEST = """
from autodidact._bridge.factories import EnvFactory
factory = EnvFactory({"id": "priced:Priced-v0", "keywords": {}, "max_episode_steps": None})
print(factory.source_digest(factory.make()))
"""


def digest(bonus=1, cost=0, unused=0):
    Path("shop").mkdir(exist_ok=True)
    Path("priced.py").write_text(TASK.format(bonus=bonus))
    Path("shop/prices.py").write_text(f"COST = {cost}")
    Path("shop/notes.py").write_text(f"NOTE = {unused}")
    return subprocess.check_output([sys.executable, "-B", "-c", DIGEST])


def test_editing_the_rewards_or_a_module_that_they_import_changes_the_hash_and_nothing_else_does():
    first = digest()
    assert digest(unused=1) == first
    assert len({first, digest(bonus=2), digest(cost=1)}) == 3


def test_a_value_or_a_function_that_a_notebook_changes_changes_the_hash_and_a_counter_does_not():
    names = {"__name__": "__main__"}
    task = "class Task:\n def step(self):\n  global calls\n  calls += 1\n  return [BONUS * price() for _ in 'x']"

    def after(cell):
        exec(cell, names)  # noqa: S102 (it is ours)
        return source_digest([names["Task"]])

    first = after(f"BONUS, PRICES, calls = 0, {{'day': 1}}, 0\ndef price(): return PRICES['day']\n{task}")
    assert after("Task().step(); unrelated = 1") == first
    assert (
        len({first, after("BONUS = 5"), after("PRICES['day'] = 2"), after("def price(): return -PRICES['day']")}) == 4
    )
