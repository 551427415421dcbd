"""PyTorch's layers as ours. docs/networks.md has the layout of our parameters."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import nn


def values(tensor: Any) -> NDArray[Any]:
    return np.asarray(tensor.detach().cpu().double().numpy())


def is_plain_activation(module: Any) -> bool:
    """Whether it is one of ours of the same name."""
    has_defaults = getattr(module, "alpha", 1) == 1 and getattr(module, "approximate", "none") == "none"
    return type(module) in (nn.Tanh, nn.ELU, nn.GELU, nn.SiLU, nn.Sigmoid) and has_defaults


class Chain:
    """Layers one after another. Until the next that has weights, our value `i` times `factors[i]` is PyTorch's value `order[i]`."""

    def __init__(self, names: dict[Any, str], order: Any = (), factors: Any = 1.0, shape: tuple[int, ...] = ()) -> None:
        self.names, self.shape = names, shape
        self.layers: list[str] = []
        self.arrays: list[NDArray[Any]] = []
        self.set_outputs(np.asarray(order), factors)

    @classmethod
    def after(cls, chains: list[Chain], names: dict[Any, str]) -> Chain:
        """One that takes the outputs of these, side by side."""
        starts = np.cumsum([0] + [len(chain.order) for chain in chains])
        order = np.concatenate([start + chain.order for start, chain in zip(starts, chains, strict=False)])
        return cls(names, order, np.concatenate([chain.factors for chain in chains]))

    def set_outputs(self, order: NDArray[Any], factors: Any = 1.0) -> None:
        self.order, self.factors = order, np.broadcast_to(factors, order.shape)

    def refusal(self, module: Any) -> ValueError:
        kind = repr(module) if not list(module.children()) else type(module).__name__
        return ValueError(
            f"the layer `{self.names.get(module, '')}`, {kind}, cannot be converted exactly; those that can are Linear, ReLU, "
            "Tanh, ELU, GELU, SiLU and Sigmoid with their defaults, and the feature extractors FlattenExtractor, "
            "NatureCNN and CombinedExtractor"
        )

    def add(self, module: Any) -> None:
        kind = type(module)
        if module._forward_hooks or module._forward_pre_hooks:
            raise self.refusal(module)
        if kind is nn.Sequential:
            for child in module:
                self.add(child)
        elif kind is nn.Linear:
            self.dense(
                values(module.weight).T, np.zeros(module.out_features) if module.bias is None else values(module.bias)
            )
        elif kind is nn.Conv2d:
            self.convolution(module)
        elif kind is nn.ReLU or is_plain_activation(module) and (self.factors == 1).all():
            self.layers.append(kind.__name__.lower())
        elif kind is nn.Hardtanh:
            self.clamp(module.min_val, module.max_val)
        elif kind not in (nn.Flatten, nn.Identity, nn.Dropout):
            raise self.refusal(module)

    def dense(self, weights: NDArray[Any], biases: NDArray[Any]) -> None:
        self.layers.append(f"dense({len(biases)})")
        self.arrays += [weights[self.order] * self.factors[:, None], biases]
        self.shape = ()
        self.set_outputs(np.arange(len(biases)))

    def clamp(self, low: float, high: float) -> None:
        """It is low + relu(x - low) - relu(x - high)."""
        identity, ones = np.eye(len(self.order)), np.ones(len(self.order))
        self.dense(np.hstack([identity, identity]), np.concatenate([-low * ones, -high * ones]))
        self.layers.append("relu")
        self.dense(np.vstack([identity, -identity]), low * ones)

    def convolution(self, module: Any) -> None:
        (kernel, _), (stride, _) = module.kernel_size, module.stride
        form = (module.kernel_size, module.stride, module.padding, module.dilation, module.groups, module.bias is None)
        is_turned = not self.layers and (self.order != np.arange(len(self.order))).any()
        if form != ((kernel, kernel), (stride, stride), (0, 0), (1, 1), 1, False) or len(self.shape) != 3 or is_turned:
            raise self.refusal(module)
        self.layers.append(f"convolution({module.out_channels}, {kernel}, {stride})")
        self.arrays += [values(module.weight).transpose(2, 3, 1, 0) * self.factors[0], values(module.bias)]
        self.shape = (module.out_channels, *((side - kernel) // stride + 1 for side in self.shape[1:]))
        # We flatten an image with its channels last.
        self.set_outputs(np.arange(np.prod(self.shape)).reshape(self.shape).transpose(1, 2, 0).ravel())
