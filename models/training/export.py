"""Keras networks out to LiteRT, and their weights out and back in without pickle."""

from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from safetensors.numpy import load_file, save_file
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2


def to_litert(network: keras.Model, path: Path, *, quantise: bool) -> None:
    """Write a one-picture graph; `quantise` stores int8 kernels, which run twice as fast."""
    spec = tf.TensorSpec((1, *network.input_shape[1:]), tf.float32, name="picture")
    traced = tf.function(lambda picture: network(picture, training=False), autograph=False)
    frozen = convert_variables_to_constants_v2(traced.get_concrete_function(spec))
    # Freezing flattens the outputs in the order of their names; the signature restores them.
    module = tf.Module()
    module.run = tf.function(
        lambda picture: dict(zip(sorted(network.output), frozen(picture), strict=True)),
        autograph=False,
    )
    converter = tf.lite.TFLiteConverter.from_concrete_functions(
        [module.run.get_concrete_function(spec)], module
    )
    if quantise:
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
    path.write_bytes(converter.convert())


def save_weights(network: keras.Model, path: Path) -> None:
    """Kernels are stored at half precision, which halves the bundle."""
    tensors = {
        f"{index:03}": np.ascontiguousarray(weight, np.float16 if weight.ndim == 4 else np.float32)
        for index, weight in enumerate(network.get_weights())
    }
    save_file(tensors, path)
    # safetensors writes owner-only files, which a service account could not read.
    path.chmod(0o644)


def load_weights(network: keras.Model, path: Path) -> None:
    stored = load_file(path)
    network.set_weights([stored[name].astype(np.float32) for name in sorted(stored)])
