"""The U-Net, used twice: to find the disc in the field, and to outline disc and cup in a crop."""

import keras
from keras import layers, ops

from models.training.layers import NormalisedConv, Tensor, load_imagenet

# MobileNetV2 down to a sixteenth: filters, blocks and the first block's stride, per stage.
_STAGES = ((24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1))


def build(size: int, *, imagenet: bool) -> keras.Model:
    """Outputs logits: `maps` of disc and cup at full size, and `right_eye`."""
    picture = keras.Input((size, size, 3), name="picture")
    x = NormalisedConv(32, (3, 3), source=("conv_stem", "bn1"), stride=2, activation="relu6")(
        picture
    )
    x = _conv(x, "blocks.0.0", "conv_dw", 1, 32)
    skips = [_conv(x, "blocks.0.0", "conv_pw", 2, 16, activation=None)]
    x = skips[0]
    for stage, (filters, blocks, stride) in enumerate(_STAGES, start=1):
        for block in range(blocks):
            x = _inverted_residual(x, f"blocks.{stage}.{block}", filters, 1 if block else stride)
        skips.append(x)

    x = layers.Conv2D(64, 3, padding="same", activation="relu")(layers.Rescaling(0.3)(x))
    overview = layers.Dense(64, activation="relu")(layers.GlobalAveragePooling2D()(x))
    right_eye = layers.Dense(1, kernel_initializer="zeros")(overview)
    x = layers.Add()([x, layers.Reshape((1, 1, 64))(layers.Dense(64)(overview))])
    for skip, filters in zip(skips[2::-1], (48, 24, 12), strict=True):
        x = layers.UpSampling2D(interpolation="bilinear")(layers.Conv2D(filters, 1)(x))
        x = layers.Add()([x, layers.Conv2D(filters, 1)(layers.Rescaling(0.1)(skip))])
        x = layers.Conv2D(filters, 3, padding="same", activation="relu")(layers.ReLU()(x))
    x = layers.Conv2D(2, 1, bias_initializer=keras.initializers.Constant(-2))(x)
    maps = layers.UpSampling2D(interpolation="bilinear")(x)
    network = keras.Model(picture, {"maps": maps, "right_eye": right_eye})
    if imagenet:
        load_imagenet(network, "timm/mobilenetv2_100.ra_in1k", epsilon=1e-5)
    return network


def loss(targets: dict[str, Tensor], outputs: dict[str, Tensor]) -> Tensor:
    """Cross-entropy and Dice on the maps that are drawn, and cross-entropy on a known eye."""
    truth, logits = targets["maps"], outputs["maps"]
    predicted = ops.sigmoid(logits)
    entropy = ops.mean(ops.softplus(logits) - truth * logits, axis=(1, 2))
    overlap = ops.sum(truth * predicted, axis=(1, 2))
    dice = (2 * overlap + 20) / (ops.sum(truth + predicted, axis=(1, 2)) + 20)
    side = ops.binary_crossentropy(targets["right_eye"], outputs["right_eye"], from_logits=True)
    maps = ops.sum(targets["drawn"] * (3 * entropy + 1 - dice), axis=1)
    return ops.mean(maps) + 0.3 * ops.mean(targets["eye_known"] * side)


def _inverted_residual(x: Tensor, block: str, filters: int, stride: int) -> Tensor:
    wide = x.shape[-1] * 6
    y = _conv(x, block, "conv_pw", 1, wide)
    y = _conv(y, block, "conv_dw", 2, wide, stride=stride)
    y = _conv(y, block, "conv_pwl", 3, filters, activation=None)
    return layers.Add()([x, y]) if x.shape[-1] == filters else y


def _conv(
    x: Tensor,
    block: str,
    name: str,
    norm: int,
    filters: int,
    *,
    stride: int = 1,
    activation: str | None = "relu6",
) -> Tensor:
    depthwise = name == "conv_dw"
    return NormalisedConv(
        filters,
        (3, 3) if depthwise else (1, 1),
        source=(f"{block}.{name}", f"{block}.bn{norm}"),
        stride=stride,
        depthwise=depthwise,
        activation=activation,
    )(x)
