"""Times PPO on the dispatcher of tests/tasks beside Stable-Baselines3, and then with larger sets: `sets.py PROGRAM`.

Both have one thread, the same networks and the same updates. Stable-Baselines3 has no sets, so its policy is written
here as its users would write it, over the padded rows.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
import tomllib
from pathlib import Path
from typing import Any

import torch
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.policies import MultiInputActorCriticPolicy
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import VecNormalize
from torch import Tensor, nn

TASKS = Path(__file__).resolve().parent.parent / "tests/tasks"
TASK = "job_dispatch:JobDispatch-v0"
STEPS, ROUNDS = 40_960, 3


def ours(program: str, *options: str) -> tuple[float, float, dict[str, Any]]:
    """Steps a second, the most memory in MB, and the run's settings."""
    with tempfile.TemporaryDirectory() as folder:
        command = [program, "train", f"gymnasium:{TASK}", "ppo", "--steps", str(STEPS), "--threads", "1", "--json"]
        command += ["--run-dir", folder, "--test-episodes", "0", "--hyperparameters", "picks=jobs"]
        command += ["--env-options", *options] if options else []
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as process:
            megabytes = 0.0
            while process.poll() is None:
                status = dict(
                    line.split(":", 1) for line in Path(f"/proc/{process.pid}/status").read_text().splitlines()
                )
                megabytes = max(megabytes, int(status.get("VmHWM", "0").split()[0]) / 1024)
                time.sleep(0.1)
            seconds = json.loads(process.communicate()[0].splitlines()[-1])["seconds"]
        return STEPS / seconds, megabytes, tomllib.loads(Path(folder, "config.toml").read_text())


def layers(inputs: int, widths: list[int], settings: dict[str, Any]) -> nn.Sequential:
    activation = {"relu": nn.ReLU, "tanh": nn.Tanh}[settings["activation"]]
    pairs = zip([inputs, *widths], widths, strict=False)
    return nn.Sequential(*(layer for pair in pairs for layer in (nn.Linear(*pair), activation())))


class SetTrunk(nn.Module):
    def __init__(self, settings: dict[str, Any]) -> None:
        super().__init__()
        self.of_members = layers(5, settings["member_layers"], settings)
        self.hidden = layers(2 * settings["member_layers"][-1] + 4, settings["hidden_layers"], settings)

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        shop, jobs = features[:, :3], features[:, 3:].reshape(len(features), -1, 5)
        is_present = jobs.abs().sum(2, keepdim=True) > 0
        members, count = self.of_members(jobs / 100), is_present.sum(1)
        pooled = [(members * is_present).sum(1) / count, members.masked_fill(~is_present, -1e9).amax(1), count.log1p()]
        return self.hidden(torch.cat([*pooled, shop / 30], 1)), members, is_present


class Scorer(nn.Module):
    def __init__(self, settings: dict[str, Any]) -> None:
        super().__init__()
        width, self.latent_dim_pi, self.latent_dim_vf = settings["member_layers"][-1], 30, settings["hidden_layers"][-1]
        self.actor, self.critic = SetTrunk(settings), SetTrunk(settings)
        self.of_summary, self.of_member = nn.Linear(self.latent_dim_vf, width), nn.Linear(width, width)
        self.score = nn.Sequential(self.actor.hidden[1], nn.Linear(width, 1))

    def forward_actor(self, features: Tensor) -> Tensor:
        summary, members, is_present = self.actor(features)
        scores: Tensor = self.score(self.of_summary(summary)[:, None] + self.of_member(members))
        return scores.masked_fill(~is_present, -1e9)[..., 0]

    def forward_critic(self, features: Tensor) -> Tensor:
        summary: Tensor = self.critic(features)[0]
        return summary

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        return self.forward_actor(features), self.forward_critic(features)


class Flat(BaseFeaturesExtractor):
    def forward(self, observations: dict[str, Tensor]) -> Tensor:
        return torch.cat([observations["shop"], observations["jobs"].flatten(1)], 1)


def theirs(settings: dict[str, Any]) -> float:
    class Policy(MultiInputActorCriticPolicy):
        def _build_mlp_extractor(self) -> None:
            self.mlp_extractor = Scorer(settings)  # type: ignore[assignment]

    model = PPO(
        Policy,
        VecNormalize(make_vec_env(TASK, settings["n_envs"], env_kwargs={"disable_env_checker": True}), norm_obs=False),
        n_steps=settings["n_steps"],
        batch_size=settings["minibatch_size"],
        n_epochs=settings["epochs"],
        policy_kwargs={"features_extractor_class": Flat, "features_extractor_kwargs": {"features_dim": 153}},
        device="cpu",
    )
    model.policy.action_net = nn.Identity()
    start = time.perf_counter()
    model.learn(STEPS)
    return STEPS / (time.perf_counter() - start)


def main() -> None:
    torch.set_num_threads(1)
    sys.path.insert(0, str(TASKS))
    os.environ |= {"PYTHONPATH": str(TASKS), "AUTODIDACT_PYTHON": sys.executable}
    program, pairs = sys.argv[1], []
    for _ in range(ROUNDS):
        speed, megabytes, settings = ours(program)
        pairs.append((speed, theirs(settings)))
    own, other = map(statistics.median, zip(*pairs, strict=True))
    print(f"up to 30 jobs: {own:,.0f} steps a second and {megabytes:.0f} MB; {own / other:.2f} times Stable-Baselines3")
    for name, options in [
        ("up to 30 jobs, with room for 300", ["padded=false", "max_members=300"]),
        ("up to 300 jobs", ["most=300"]),
    ]:
        speed, megabytes, _ = ours(program, *options)
        print(f"{name}: {speed:,.0f} steps a second and {megabytes:.0f} MB")


if __name__ == "__main__":
    main()
