"""Runs the ONNX file and the C file in each of some folders on the dataset beside them, and prints the actions of each."""

import json
import math
import sys
from pathlib import Path

import c_policy
import numpy as np
import onnx
import onnxruntime
from safetensors import safe_open
from safetensors.numpy import load_file


def stacked(episode, port):
    frames = port.shape[1] // episode.shape[1]
    rows = np.maximum(np.arange(len(episode))[:, None] + np.arange(1 - frames, 1), 0)
    return episode[rows].reshape(len(episode), -1, *episode.shape[2:])


def parts(rows, space):
    """Unpacks a dataset's observations, as the page on formats describes them."""
    found, packed = {"observation": rows}, rows.view(np.uint8)
    for part in space.get("parts", []):
        shape = part["space"].get("shape") or [part["space"]["choices"]]
        dtype = np.dtype(np.uint8 if part["space"]["kind"] == "bytes" else np.float32)
        own, packed = np.split(packed, [math.prod(shape) * dtype.itemsize], axis=1)
        found[f"observation.{part['name']}"] = own.copy().view(dtype).reshape(-1, *shape)
    return found


def run(session, inputs):
    names = [port.name for port in session.get_outputs()]
    memory = [port for port in session.get_inputs() if port.name == "memory"]
    if not memory:
        return dict(zip(names, session.run(None, inputs), strict=True))
    steps = [{"next_memory": np.zeros((1, memory[0].shape[1]), np.float32)}]
    for step in range(len(next(iter(inputs.values())))):
        now = {name: values[step : step + 1] for name, values in inputs.items()} | {"memory": steps[-1]["next_memory"]}
        steps.append(dict(zip(names, session.run(None, now), strict=True)))
    return {name: np.concatenate([step[name] for step in steps[1:]]) for name in names}


def episodes(folder):
    """Each episode's parts, and any masks, with a row for each step."""
    file = f"{folder}/dataset/episodes-000000.safetensors"
    data, metadata = load_file(file), json.loads(safe_open(file, "numpy").metadata()["autodidact"])
    for rows in np.split(np.arange(len(data["rewards"])), np.cumsum(data["episode_lengths"])[:-1]):
        seen = parts(data["observations"][rows], metadata["values"]["description"]["observation_space"])
        yield seen | ({"action_mask": data["legal_actions"][rows]} if "legal_actions" in data else {})


def actions_of_onnx(folder):
    onnx.checker.check_model(f"{folder}/policy.onnx", full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(f"{folder}/policy.onnx", options)
    ports = session.get_inputs()
    assert all(port.shape[0] == "batch" for port in ports)
    for seen in episodes(folder):
        inputs = {port.name: stacked(seen[port.name], port) for port in ports if port.name.startswith("observation")}
        outputs = run(session, inputs | ({"action_mask": seen["action_mask"]} if "action_mask" in seen else {}))
        if "action" in outputs:
            yield from outputs["action"].tolist()
        else:
            axes = outputs.get("axes", np.zeros((len(seen["observation"]), 0))).tolist()
            yield from (
                {"choices": own, "axes": values} for own, values in zip(outputs["choices"].tolist(), axes, strict=True)
            )


def actions_of_c(folder, count):
    if not count:
        return []
    played = []
    for seen in episodes(folder):
        steps = range(min(len(seen["observation"]), count - sum(map(len, played))))
        played.append([{name: rows[step] for name, rows in seen.items()} for step in steps])
    return c_policy.actions(Path(folder, "policy.c"), played)


jobs = json.loads(sys.argv[1])
print(json.dumps([[list(actions_of_onnx(folder)), actions_of_c(folder, count)] for folder, count in jobs]))
