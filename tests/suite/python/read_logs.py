"""Reads a run's folder with TensorBoard and Stable-Baselines3."""

import json
import sys

import pandas
from stable_baselines3.common.monitor import load_results
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

folder = json.loads(sys.argv[1])
events = EventAccumulator(folder).Reload()
monitor = load_results(folder)
progress = pandas.read_csv(f"{folder}/progress.csv").dropna(subset="train/loss")
print(
    json.dumps(
        {
            "scalars": {tag: [[e.step, e.value] for e in events.Scalars(tag)] for tag in events.Tags()["scalars"]},
            "config": events.Tensors("config")[0].tensor_proto.string_val[0].decode(),
            "returns": monitor["r"].tolist(),
            "lengths": monitor["l"].tolist(),
            "losses": progress[["time/total_timesteps", "train/loss"]].values.tolist(),
        }
    )
)
