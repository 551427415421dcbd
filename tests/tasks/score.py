"""Scores an ONNX policy on the episodes that a task's scripted rules are scored on: `score.py TASK FILE`."""

import json
import sys

import home_battery
import job_dispatch
import numpy as np
import onnxruntime
import thermal_plant


class Policy:
    def __init__(self, file):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self.session = onnxruntime.InferenceSession(file, options)
        self.shapes = {port.name: port.shape[1:] for port in self.session.get_inputs()}
        self.reset()

    def reset(self):
        self.memory = np.zeros(self.shapes.get("memory", 0), np.float32)

    def act(self, observation, mask=None):
        parts = observation if isinstance(observation, dict) else {}
        given = {f"observation.{name}": part for name, part in parts.items()}
        given |= {"observation": observation, "action_mask": mask, "memory": self.memory}
        if "jobs" in parts and (most := self.shapes["observation.jobs"])[1] > parts["jobs"].shape[1]:
            rows = np.c_[parts["jobs"], np.ones(len(parts["jobs"]), np.float32)]
            given["observation.jobs"] = np.pad(rows, [(0, most[0] - len(rows)), (0, 0)])
        action, *memory = self.session.run(None, {name: given[name][None] for name in self.shapes})
        self.memory = memory[0][0] if memory else self.memory
        return action[0]


task, policy = sys.argv[1], Policy(sys.argv[2])
if task == "HomeBattery":
    print(json.dumps(home_battery.evaluate(policy.act, policy.reset)))
elif task == "ThermalPlant":
    print(json.dumps(thermal_plant.evaluate(policy.act, policy.reset, privileged=True)))
else:
    options = {"padded": policy.shapes["observation.jobs"][1] == 5, "most": policy.shapes["action_mask"][0]}
    print(json.dumps(job_dispatch.evaluate(policy.act, **options)))
