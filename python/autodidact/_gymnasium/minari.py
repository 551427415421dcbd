from __future__ import annotations

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import gymnasium

from .._bridge.factories import through_json
from .._native import DatasetWriter
from .._values import assignments
from .codec import Codec, row_of
from .tasks import is_passive_wrapper


def convert(dataset: Any, folder: Path, name: str | None) -> None:
    if folder.exists() and any(folder.iterdir()):
        raise ValueError(f"{folder} is not empty; choose another folder for the dataset")
    codec = Codec(dataset.observation_space, dataset.action_space)
    name = name or (f"gymnasium:{dataset.env_spec.id}" if dataset.env_spec else dataset.id)
    folder.absolute().parent.mkdir(parents=True, exist_ok=True)
    # Half of a dataset would pass for the whole.
    with TemporaryDirectory(dir=folder.absolute().parent) as scratch:
        writer = DatasetWriter(Path(scratch, "episodes"), codec.stand_in(name, options_of(dataset.env_spec)))
        for episode in dataset.iterate_episodes():
            try:
                writer.add_episode(*steps_of(episode, codec))
            except ValueError as error:
                raise ValueError(f"episode {episode.id} of {dataset.id}: {error}") from None
        if not writer.finish():
            raise ValueError(f"{dataset.id} has no episodes")
        Path(scratch, "episodes").rename(folder)


def options_of(spec: Any) -> list[str]:
    """What the environment was given beyond its id, and its wrappers, as a run records them."""
    if spec is None:
        return []
    registered = gymnasium.registry[spec.id].kwargs if spec.id in gymnasium.registry else {}
    options = {key: value for key, value in spec.kwargs.items() if key != "render_mode"}
    for key in options.keys() & registered.keys():
        # Minari keeps them as JSON.
        if through_json(registered[key]) == through_json(options[key]):
            del options[key]
    wrappers = [
        own.name
        for own in reversed(spec.additional_wrappers)
        if not is_passive_wrapper(own.entry_point.partition(":")[0])
    ]
    options |= {"wrappers": wrappers} if wrappers else {}
    return assignments(options | {"max_episode_steps": spec.max_episode_steps or 0})


def steps_of(episode: Any, codec: Codec) -> tuple[bytes, list[tuple[list[int], list[float]]]]:
    masks = (episode.infos or {}).get("action_mask", [])
    outcomes = [(0.0, False, False), *zip(episode.rewards, episode.terminations, episode.truncations, strict=True)]
    states = [
        codec.state(
            row_of(episode.observations, codec.observations.space, step),
            masks[step] if len(masks) == len(outcomes) else None,
            step == 0,
            outcome,
        )
        for step, outcome in enumerate(outcomes)
    ]
    actions = [
        codec.numbers_of(row_of(episode.actions, codec.actions.space, step)) for step in range(len(episode.rewards))
    ]
    return b"".join(states), actions
