"""Plays one game through Gymnasium's AtariPreprocessing. Frames go to a file, and the rest to standard output."""

import json
import sys

import ale_py
import gymnasium

request = json.loads(sys.argv[1])
gymnasium.register_envs(ale_py)
env = gymnasium.wrappers.AtariPreprocessing(gymnasium.make(request["id"]), noop_max=0)
steps = []
with open(request["frames"], "wb") as frames:
    frames.write(env.reset(seed=0)[0].tobytes())
    for action in request["actions"]:
        frame, reward, terminated, truncated, info = env.step(action)
        frames.write(frame.tobytes())
        steps.append([reward, info["lives"], terminated or truncated])
        if terminated or truncated:
            break
print(json.dumps({"actions": int(env.action_space.n), "steps": steps}))
