"""Prints rliable's statistics of two agents' scores, each given as a list of runs for every environment."""

import json
import sys

import numpy as np
from rliable import library, metrics

first, second = (np.array(scores).T for scores in json.loads(sys.argv[1]))
np.random.seed(0)
iqm, interval = library.get_interval_estimates(
    {"first": first}, lambda scores: np.array([metrics.aggregate_iqm(scores)]), reps=10_000
)
print(
    json.dumps(
        {
            "iqm": iqm["first"][0],
            "interval": interval["first"][:, 0].tolist(),
            "probability": metrics.probability_of_improvement(first, second),
        }
    )
)
