"""Runs as tables and plots."""

from __future__ import annotations

import base64
import csv
import html
import json
import math
import numbers
from collections.abc import Iterable, Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from . import _console, _native
from ._results import Evaluation, Table
from ._values import AnyPath


def table_of(rows: Iterable[Mapping[str, Any]]) -> Table:
    """A cell is None where a row lacks its column."""
    rows = list(rows)
    return {name: [row.get(name) for row in rows] for name in {name: None for row in rows for name in row}}


class Report:
    """What `report` gives. It prints as text, and shows its curves in a notebook.

    >>> study = autodidact.sweep("ppo", "CartPole-v1", seeds=[1, 2], steps=5000, test_episodes=5, quiet=True)
    >>> report = autodidact.report(study, baselines={"rule": 480})
    >>> report.table["runs"], report.comparisons["against"], report.warnings
    ([2], ['rule'], [])
    >>> report.save("curves.png")
    """

    def __init__(self, native: _native.Report) -> None:
        numbers, self._text = native.table()
        self._native, self._numbers = native, json.loads(numbers)

    @property
    def table(self) -> Table:
        """A row for each environment and label: its runs, their mean and interquartile mean, that one's interval, and the best run."""
        rows = self._numbers["rows"] + self._numbers["overall"]
        for row in rows:
            row["iqm_low"], row["iqm_high"] = row["interval"] or (None, None)
        return {name: column for name, column in table_of(rows).items() if name != "interval"}

    @property
    def comparisons(self) -> Table:
        """The probability that a run of one label beats a run of another, or a baseline."""
        return table_of(self._numbers["comparisons"])

    @property
    def warnings(self) -> list[str]:
        """The runs that are missing, unfinished or could not be read."""
        return list(self._numbers["warnings"])

    def save(self, path: AnyPath) -> None:
        """Writes the curves as .png or .svg, the table as .csv, or both as .html."""
        self._native.save(path)

    def __repr__(self) -> str:
        return self._text

    def _repr_html_(self) -> str:
        # A notebook that is not trusted drops an inline SVG, and keeps an image.
        image = base64.b64encode(self._native.svg().encode()).decode()
        return (
            f'<img alt="Learning curves" src="data:image/svg+xml;base64,{image}"><pre>{html.escape(self._text)}</pre>'
        )


def report(
    runs: AnyPath | Iterable[AnyPath],
    *,
    baselines: Mapping[Any, Evaluation | float] | None = None,
    metric: str | None = None,
    lowest: bool = False,
    score: str | None = None,
    against: str = "steps",
) -> Report:
    """Sums up runs as a table with intervals, and draws their learning curves.

    Args:
        runs: What `sweep` gives, a folder of runs, or several. Stable-Baselines3's `monitor.csv` files are read too.
        baselines: For each label, what `evaluate` gives, or a score. Each is drawn as a line. Among several environments, the key
            of a score is `(label, environment)`.
        metric: A number of `info`, or any column of `history`, in place of the return. A bare name is its mean over every step,
            and `info/NAME` its value at the ends of episodes.
        lowest: Count the lowest score as the best.
        score: "test" or "training". The default is the final test, if every run has had one.
        against: Draw the curves against "steps" or "time".

    >>> study = autodidact.sweep(["ppo", "a2c"], "CartPole-v1", seeds=[1, 2], steps=5000, test_episodes=5, quiet=True)
    >>> report = autodidact.report(study, baselines={"random": autodidact.evaluate("CartPole-v1", "random")})
    >>> sorted(report.table["label"])
    ['a2c', 'ppo']
    """
    paths = [runs] if isinstance(runs, (str, PathLike)) or not isinstance(runs, Iterable) else list(runs)
    if not paths or not all(isinstance(path, (str, PathLike)) for path in paths):
        raise TypeError(f"`report` takes folders of runs, such as an experiment's `run_dir`, not {runs!r:.80}")
    if not isinstance(baselines, Mapping | None):
        raise TypeError('`baselines` has a label for each, as in `{"rule": autodidact.evaluate(env, rule)}`')
    lines: list[tuple[str, Any]] = []
    for key, value in (baselines or {}).items():
        label, environment = key if isinstance(key, tuple) else (key, None)
        if not isinstance(value, (Evaluation, numbers.Real)):
            raise TypeError(f"the baseline `{label}` must be a score or what `evaluate` gives, not {value!r:.80}")
        lines.append((str(label), value._json if isinstance(value, Evaluation) else (environment, float(value))))
    _console.embed()
    return Report(_native.Report(paths, metric, bool(lowest), score, against, lines))


def history(run_dir: AnyPath, episodes: bool = False) -> Table:
    """A run's logs as a table, with NaN where a row lacks a number. Its steps are `time/total_timesteps`.

    With `episodes`, it has a row for each training episode: `return`, `length`, `seconds`, and the numbers of its last `info`.

    >>> experiment = autodidact.Experiment("ppo", "CartPole-v1", quiet=True)
    >>> progress = experiment.train(5000)
    >>> autodidact.history(experiment.run_dir)["time/total_timesteps"][-1] == progress.steps
    True
    >>> len(autodidact.history(experiment.run_dir, episodes=True)["return"]) == progress.episodes
    True
    """
    path = Path(run_dir, "monitor.csv" if episodes else "progress.csv")
    if not path.is_file():
        raise FileNotFoundError(f"{path} is not there; give the folder of one run, whose `writers` have included csv")
    with path.open(newline="", encoding="utf-8") as file:
        header, *rows = csv.reader(line for line in file if not line.startswith("#"))
    table: Table = {}
    for place, name in enumerate(header):
        kind = int if name in ("l", "time/total_timesteps") else float
        # A run that is going on may be half way through its last row.
        column = [kind(row[place]) if row[place] else math.nan for row in rows if len(row) == len(header)]
        table[{"r": "return", "l": "length", "t": "seconds"}.get(name, name)] = column
    return table
