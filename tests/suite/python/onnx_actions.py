"""Runs the ONNX file in each of some folders on the dataset beside it, and prints its actions."""

import json
import sys

import numpy as np
import onnx
import onnxruntime
from safetensors.numpy import load_file


def stacked(episode, frames):
    rows = np.maximum(np.arange(len(episode))[:, None] + np.arange(1 - frames, 1), 0)
    return episode[rows].reshape(len(episode), -1, *episode.shape[2:])


def actions(folder):
    onnx.checker.check_model(f"{folder}/policy.onnx", full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(f"{folder}/policy.onnx", options)
    [observation], [action] = session.get_inputs(), session.get_outputs()
    assert (observation.name, action.name, observation.shape[0]) == ("observation", "action", "batch")
    data = load_file(f"{folder}/dataset/episodes-000000.safetensors")
    episodes = np.split(data["observations"], np.cumsum(data["episode_lengths"])[:-1])
    frames = observation.shape[1] // data["observations"].shape[1]
    return np.concatenate([session.run(None, {"observation": stacked(part, frames)})[0] for part in episodes]).tolist()


print(json.dumps([actions(folder) for folder in json.loads(sys.argv[1])]))
