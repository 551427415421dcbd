"""Finds the path from an observation to the deterministic action in a Stable-Baselines3 model."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3 import dqn, sac, td3
from stable_baselines3.common import policies, torch_layers
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.vec_env import VecNormalize, VecTransposeImage, unwrap_vec_normalize, unwrap_vec_wrapper

from .._bridge.spaces import leaves, name_of, part_of, place_of
from .._native import Policy
from .codec import Codec
from .torch_layers import Chain

# Where our own normalisation clips, in deviations.
OUR_CLIP = 10.0
# A limit that stands for none, and leaves floats room on both sides.
NO_CLIP = OUR_CLIP * 2**40

ON_POLICY = (policies.ActorCriticPolicy, policies.ActorCriticCnnPolicy, policies.MultiInputActorCriticPolicy)
Q_LEARNING, SOFT, DETERMINISTIC = ((own.MlpPolicy, own.CnnPolicy, own.MultiInputPolicy) for own in (dqn, sac, td3))


def convert(model: Any, normalizer: Any) -> Policy:
    policy = model.policy
    if type(policy) in ON_POLICY:
        extractor, modules = policy.pi_features_extractor, [policy.mlp_extractor, policy.action_net]
    elif type(policy) in Q_LEARNING:
        extractor, modules = policy.q_net.features_extractor, [policy.q_net.q_net]
    elif type(policy) in SOFT:
        extractor, modules = policy.actor.features_extractor, [policy.actor.latent_pi, policy.actor.mu]
    elif type(policy) in DETERMINISTIC:
        extractor, modules = policy.actor.features_extractor, [policy.actor.mu]
    else:
        raise ValueError(f"the policy is a {type(policy).__name__}, and only Stable-Baselines3's own can be converted")

    check_spaces(model)
    codec, names = (
        Codec(model.observation_space, model.action_space),
        {own: name for name, own in policy.named_modules()},
    )
    reader = Reader(codec, policy.normalize_images, normalizer_of(model, normalizer), names)
    encoders, chain = reader.features(extractor)
    for module in modules:
        chain.add(module.policy_net if type(module) is torch_layers.MlpExtractor else module)
    if type(policy) in SOFT or type(policy) in ON_POLICY and policy.squash_output:
        chain.layers.append("tanh")
    elif isinstance(model.action_space, spaces.MultiBinary):
        add_logits_of_off(chain)

    arrays = [array for own in [*encoders.values(), chain] for array in own.arrays]
    parameters = np.concatenate([array.ravel() for array in arrays]).astype(np.float32)
    if not np.isfinite(parameters).all():
        raise ValueError("the model has a weight that is not finite")
    parts = [(key, own.layers) for key, own in encoders.items()]
    task = codec_of_task(model, codec).stand_in(name_of_task(model), [])
    return Policy.assemble(task, parts, chain.layers, parameters.tobytes(), reader.statistics(), policy.squash_output)


def check_spaces(model: Any) -> None:
    """Refuses spaces for which Stable-Baselines3 takes or gives values that are not the task's."""
    for what, space in (("observation", model.observation_space), ("action", model.action_space)):
        for path, part in leaves(space):
            if np.any(getattr(part, "start", 0)):
                raise ValueError(
                    f"{place_of(what, path)} is {part}, and Stable-Baselines3 counts from 0 whatever its `start`; train the "
                    "model on a wrapper of the task whose space starts at 0"
                )
    if isinstance(model.action_space, spaces.Box) and model.action_space.dtype.kind != "f":
        raise ValueError(
            f"the action is {model.action_space}, and Stable-Baselines3 gives it fractions; train the model on a wrapper "
            "of the task that takes a Box of floats"
        )


def codec_of_task(model: Any, codec: Codec) -> Codec:
    """A model that has its environment knows whether the task's images had their channels last."""
    turner = unwrap_vec_wrapper(model.env, VecTransposeImage) if model.env is not None else None
    if turner is None:
        return codec
    own = Codec(turner.venv.observation_space, model.action_space)
    return own if own.observations.written == codec.observations.written else codec


def normalizer_of(model: Any, given: Any) -> Any:
    if given is False:
        return None
    if given is None:
        normalizer = model.get_vec_normalize_env()
        if normalizer is None and may_have_lost_normalizer(model):
            raise ValueError(
                "this model may have been trained under a VecNormalize, which its file does not keep; give that as "
                "`vec_normalize`, from `VecNormalize.load`, or `vec_normalize=False` if its observations were not normalised"
            )
    elif (normalizer := given if isinstance(given, VecNormalize) else unwrap_vec_normalize(given)) is None:
        raise TypeError(f"`vec_normalize` must be a VecNormalize or False, not a {type(given).__name__}")
    return normalizer if normalizer is not None and normalizer.norm_obs else None


def may_have_lost_normalizer(model: Any) -> bool:
    """An on-policy model keeps `_last_original_obs` only under a VecNormalize. An off-policy one always does, so of a loaded
    one we know only what its last observations rule out."""
    last, original, buffer = model._last_obs, model._last_original_obs, getattr(model, "replay_buffer", None)
    has_trained_here = last is not None and model.env is not None and buffer is not None and buffer.size() > 0
    if original is None or has_trained_here:
        return False

    def may_be_normalized(path: tuple[str, ...], space: Any) -> bool:
        if not isinstance(space, spaces.Box) or is_image_space(space):
            return False
        # VecNormalize gives float32, and `load` forgets the last observation if it is given an environment.
        return last is None or (
            part_of(last, path).dtype == np.float32 and not np.array_equal(part_of(last, path), part_of(original, path))
        )

    return any(may_be_normalized(path, space) for path, space in leaves(model.observation_space))


def name_of_task(model: Any) -> str:
    spec = model.env.get_attr("spec", 0)[0] if model.env is not None and model.env.has_attr("spec") else None
    return f"gymnasium:{spec.id}" if spec else "Stable-Baselines3"


def add_logits_of_off(chain: Chain) -> None:
    """Our actor has a logit for each position of a switch, and theirs only for the switch that is on."""
    weights, biases = chain.arrays[-2:]
    chain.layers[-1] = f"dense({2 * len(biases)})"
    chain.arrays[-2:] = (np.stack([np.zeros_like(array), array], -1) for array in (weights, biases))


class Reader:
    """Makes, of each part of an observation as our networks read it, what the model's are given."""

    def __init__(self, codec: Codec, scales_images: bool, normalizer: Any, names: dict[Any, str]) -> None:
        self.observations, self.scales_images, self.normalizer, self.names = (
            codec.observations,
            scales_images,
            normalizer,
            names,
        )
        self.parts = dict(leaves(self.observations.space))

    def features(self, extractor: Any) -> tuple[dict[str, Chain], Chain]:
        """The layers of each part of a dictionary, and those that come after."""
        if type(extractor) is not torch_layers.CombinedExtractor:
            if () not in self.parts:
                raise Chain(self.names).refusal(extractor)
            return {}, self.chain((), extractor)
        encoders = {key: self.chain((key,), module) for key, module in extractor.extractors.items()}
        return encoders, Chain.after(list(encoders.values()), self.names)

    def chain(self, path: tuple[str, ...], extractor: Any) -> Chain:
        space, (shape, is_bytes) = self.parts[path], self.layout(path)
        factor = 255.0 if is_bytes and not (self.scales_images and is_image_space(space)) else 1.0
        order = np.arange(spaces.flatdim(space))
        _, axes = self.observations.image_layout(space.shape, is_bytes) or (None, None)
        if len(shape) == 3 and axes:
            order = order.reshape(space.shape).transpose(axes).ravel()
        chain = Chain(self.names, order, factor * self.clip(path) / OUR_CLIP, shape)
        if type(extractor) is torch_layers.NatureCNN:
            modules: list[Any] = [extractor.cnn, extractor.linear]
        else:
            modules = [extractor.flatten if type(extractor) is torch_layers.FlattenExtractor else extractor]
        for module in modules:
            chain.add(module)
        return chain

    def layout(self, path: tuple[str, ...]) -> tuple[tuple[int, ...], bool]:
        """The shape that we give a part, and whether it is bytes."""
        written, _ = self.observations.codec(path, self.parts[path])
        shape = written.get("bytes") or written.get("floats", {}).get("shape") or [spaces.flatdim(self.parts[path])]
        return tuple(shape), "bytes" in written

    def is_vector(self, path: tuple[str, ...]) -> bool:
        shape, is_bytes = self.layout(path)
        return len(shape) == 1 and not is_bytes

    def moments(self, path: tuple[str, ...]) -> Any:
        """A part's running mean and variance, if it is normalised."""
        if self.normalizer is None:
            return None
        moments = self.normalizer.obs_rms
        if isinstance(moments, dict) != bool(path):
            raise ValueError("the VecNormalize is of other observations than the model's")
        moments = moments.get(path[0]) if path else moments
        if moments is not None and not self.is_vector(path):
            part = f" `{name_of(path)}`" if path else ""
            raise ValueError(
                f"the layer VecNormalize normalises the image or the bytes{part}, which cannot be converted"
            )
        if moments is not None and np.shape(moments.mean) != self.parts[path].shape:
            raise ValueError(
                f"the VecNormalize is of shape {np.shape(moments.mean)}, and the model of {self.parts[path].shape}"
            )
        return moments

    def clip(self, path: tuple[str, ...]) -> float:
        """Ours normalises every vector or none, and clips at one place. A wider deviation moves that place, and the next
        layer's weights then undo it."""
        if self.moments(path) is not None:
            return float(min(self.normalizer.clip_obs, NO_CLIP))
        return NO_CLIP if self.normalizer is not None and self.is_vector(path) else OUR_CLIP

    def statistics(self) -> list[tuple[float, float]]:
        pairs: list[tuple[float, float]] = []
        for path in filter(self.is_vector, self.parts if self.normalizer is not None else []):
            widening, moments = self.clip(path) / OUR_CLIP, self.moments(path)
            if moments is None:
                pairs += [(0.0, widening)] * math.prod(self.layout(path)[0])
            else:
                deviations = widening * np.sqrt(moments.var + self.normalizer.epsilon)
                pairs += zip(moments.mean.ravel().tolist(), deviations.ravel().tolist(), strict=True)
        return pairs
