"""Convolutions that carry ImageNet weights from timm's files into Keras."""

from typing import Any

import keras
import numpy as np
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file

Tensor = Any


class NormalisedConv(keras.layers.Layer):  # type: ignore[misc]
    """A convolution with its batch normalisation frozen and folded into the kernel.

    Scaling the kernel is far cheaper on a CPU than normalising the activations, and frozen
    statistics cannot drift towards the cameras of the training set.
    """

    def __init__(
        self,
        filters: int,
        kernel: tuple[int, int],
        *,
        source: tuple[str, str],
        stride: int = 1,
        padding: str = "same",
        depthwise: bool = False,
        activation: str | None = "relu",
    ) -> None:
        super().__init__(name=source[0].replace(".", "_"))
        self.filters, self.window, self.source = filters, kernel, source
        self.stride, self.padding, self.depthwise = stride, padding, depthwise
        self.activation = keras.activations.get(activation)

    def build(self, shape: tuple[int, ...]) -> None:
        outputs = 1 if self.depthwise else self.filters
        self.kernel = self.add_weight(shape=(*self.window, shape[-1], outputs), initializer="zeros")
        self.bias = self.add_weight(shape=(self.filters,), initializer="zeros")
        self.scale = self.add_weight(shape=(self.filters,), initializer="ones", trainable=False)

    def call(self, x: Tensor) -> Tensor:
        if self.depthwise:
            kernel = self.kernel * self.scale[:, None]
            x = keras.ops.depthwise_conv(x, kernel, self.stride, self.padding)
        else:
            x = keras.ops.conv(x, self.kernel * self.scale, self.stride, self.padding)
        return self.activation(x + self.bias)


def load_imagenet(network: keras.Model, repository: str, epsilon: float) -> None:
    """Fill every `NormalisedConv` from a timm checkpoint on the Hugging Face hub."""
    stored = load_file(hf_hub_download(repository, "model.safetensors"))
    for layer in network.layers:
        if not isinstance(layer, NormalisedConv):
            continue
        conv, norm = layer.source
        scale = stored[f"{norm}.weight"] / np.sqrt(stored[f"{norm}.running_var"] + epsilon)
        axes = (2, 3, 0, 1) if layer.depthwise else (2, 3, 1, 0)
        layer.kernel.assign(stored[f"{conv}.weight"].transpose(axes))
        layer.bias.assign(stored[f"{norm}.bias"] - stored[f"{norm}.running_mean"] * scale)
        layer.scale.assign(scale)
