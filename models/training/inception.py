"""InceptionV3 down to `mixed7`, scoring a disc crop, with the cup-disc ratio as a side task."""

import keras
from keras import layers, ops

from models.training.layers import NormalisedConv, Tensor, load_imagenet

# A convolution: timm's name for it, filters, kernel height and width.
_Branch = tuple[tuple[str, int, int, int], ...]


def build(size: int, *, imagenet: bool, dropout: float = 0.3) -> keras.Model:
    """Outputs `evidence`, a map whose mean is the logit of glaucoma, and `ratio`.

    Scoring every position before averaging makes the class activation map an output of the same
    forward pass.
    """
    picture = keras.Input((size, size, 3), name="picture")
    # The ImageNet weights expect about half the spread of a standardised crop.
    x = _stem(layers.Rescaling(0.45)(picture))
    for block, pooled in (("Mixed_5b", 32), ("Mixed_5c", 64), ("Mixed_5d", 64)):
        x = _mixed(x, block, _fine_branches(), pooled)
    x = _reduction(x)
    for block, width in zip("bcde", (128, 160, 160, 192), strict=True):
        x = _mixed(x, f"Mixed_6{block}", _coarse_branches(width), 192)
    x = layers.SpatialDropout2D(dropout)(layers.Rescaling(4.0)(x))
    evidence = layers.Conv2D(1, 1, kernel_initializer="zeros")(x)
    ratio = layers.Dense(1, kernel_initializer="zeros")(layers.GlobalAveragePooling2D()(x))
    network = keras.Model(picture, {"evidence": evidence, "ratio": ratio})
    if imagenet:
        load_imagenet(network, "timm/inception_v3.tv_in1k", epsilon=1e-3)
    for layer in network.layers:
        if layer.name.startswith("Conv2d_"):
            layer.trainable = False
    return network


def loss(targets: dict[str, Tensor], outputs: dict[str, Tensor]) -> Tensor:
    logit = ops.mean(outputs["evidence"], axis=(1, 2))
    entropy = ops.binary_crossentropy(targets["glaucoma"], logit, from_logits=True)
    error = ops.square(targets["ratio"] - outputs["ratio"])
    return ops.mean(entropy) + ops.mean(targets["ratio_weight"] * error)


def _conv(
    x: Tensor, name: str, filters: int, kernel: tuple[int, int], stride: int = 1, pad: bool = True
) -> Tensor:
    source = (f"{name}.conv", f"{name}.bn")
    padding = "same" if pad else "valid"
    return NormalisedConv(filters, kernel, source=source, stride=stride, padding=padding)(x)


def _stem(x: Tensor) -> Tensor:
    x = _conv(x, "Conv2d_1a_3x3", 32, (3, 3), stride=2, pad=False)
    x = _conv(x, "Conv2d_2a_3x3", 32, (3, 3), pad=False)
    x = layers.MaxPooling2D(3, 2)(_conv(x, "Conv2d_2b_3x3", 64, (3, 3)))
    x = _conv(x, "Conv2d_3b_1x1", 80, (1, 1))
    return layers.MaxPooling2D(3, 2)(_conv(x, "Conv2d_4a_3x3", 192, (3, 3), pad=False))


def _fine_branches() -> tuple[_Branch, ...]:
    double = "branch3x3dbl"
    return (
        (("branch1x1", 64, 1, 1),),
        (("branch5x5_1", 48, 1, 1), ("branch5x5_2", 64, 5, 5)),
        ((f"{double}_1", 64, 1, 1), (f"{double}_2", 96, 3, 3), (f"{double}_3", 96, 3, 3)),
    )


def _coarse_branches(width: int) -> tuple[_Branch, ...]:
    single = ((width, 1, 1), (width, 1, 7), (192, 7, 1))
    double = ((width, 1, 1), (width, 7, 1), (width, 1, 7), (width, 7, 1), (192, 1, 7))
    return (
        (("branch1x1", 192, 1, 1),),
        tuple((f"branch7x7_{n}", *shape) for n, shape in enumerate(single, start=1)),
        tuple((f"branch7x7dbl_{n}", *shape) for n, shape in enumerate(double, start=1)),
    )


def _mixed(x: Tensor, block: str, branches: tuple[_Branch, ...], pooled: int) -> Tensor:
    ends = []
    for branch in branches:
        y = x
        for name, filters, height, width in branch:
            y = _conv(y, f"{block}.{name}", filters, (height, width))
        ends.append(y)
    average = layers.AveragePooling2D(3, 1, padding="same")(x)
    return layers.Concatenate()([*ends, _conv(average, f"{block}.branch_pool", pooled, (1, 1))])


def _reduction(x: Tensor) -> Tensor:
    direct = _conv(x, "Mixed_6a.branch3x3", 384, (3, 3), stride=2, pad=False)
    y = _conv(x, "Mixed_6a.branch3x3dbl_1", 64, (1, 1))
    y = _conv(y, "Mixed_6a.branch3x3dbl_2", 96, (3, 3))
    y = _conv(y, "Mixed_6a.branch3x3dbl_3", 96, (3, 3), stride=2, pad=False)
    return layers.Concatenate()([direct, y, layers.MaxPooling2D(3, 2)(x)])
