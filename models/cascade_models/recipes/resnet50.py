"""ResNet-50 with timm's ImageNet weights, standing in for the paper's Overfeat."""

import json
import re
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file

from cascade_core.errors import CascadeError
from cascade_models.framework import keras

layers = keras.layers

WEIGHTS = ("timm/resnet50.a1_in1k", "model.safetensors")
CLASS_NAMES = ("microsoft/resnet-50", "config.json")  # timm's repository holds no names.

_BLOCKS = (3, 4, 6, 3)
_EPSILON = 1e-5


def network() -> Any:
    """Return a Keras model from a 224×224 photo, normalised as `imagenet`, to 1,000 logits."""
    weights = load_file(_download(*WEIGHTS))

    def convolve(x: Any, conv: str, norm: str, stride: int = 1, activation: str | None = "relu") -> Any:
        scale = weights[f"{norm}.weight"] / np.sqrt(weights[f"{norm}.running_var"] + _EPSILON)
        kernel = weights[f"{conv}.weight"].transpose(2, 3, 1, 0) * scale
        size, filters = kernel.shape[0], kernel.shape[-1]
        padded = stride > 1 and size > 1  # PyTorch pads both sides alike; Keras's "same" does not, at stride 2.
        layer = layers.Conv2D(
            filters, size, stride, "valid" if padded else "same", activation=activation, name=conv.replace(".", "_")
        )
        x = layer(layers.ZeroPadding2D(size // 2)(x) if padded else x)
        layer.set_weights([kernel, weights[f"{norm}.bias"] - weights[f"{norm}.running_mean"] * scale])
        return x

    image = keras.Input((224, 224, 3), name="image")
    x = layers.MaxPooling2D(3, 2)(layers.ZeroPadding2D(1)(convolve(image, "conv1", "bn1", 2)))
    for group, blocks in enumerate(_BLOCKS, 1):
        for block in range(blocks):
            at = f"layer{group}.{block}"
            stride = 2 if group > 1 and block == 0 else 1
            branch = convolve(x, f"{at}.conv1", f"{at}.bn1")
            branch = convolve(branch, f"{at}.conv2", f"{at}.bn2", stride)
            branch = convolve(branch, f"{at}.conv3", f"{at}.bn3", activation=None)
            if block == 0:
                x = convolve(x, f"{at}.downsample.0", f"{at}.downsample.1", stride, activation=None)
            x = layers.ReLU()(layers.Add()([x, branch]))
    head = layers.Dense(len(weights["fc.bias"]), name="logits")
    model = keras.Model(image, head(layers.GlobalAveragePooling2D()(x)))
    head.set_weights([weights["fc.weight"].T, weights["fc.bias"]])
    return model


def labels() -> list[str]:
    """Return the 1,000 class names as a folder would bear them, such as `english_springer`."""
    synonyms = json.loads(_download(*CLASS_NAMES).read_bytes())["id2label"]
    names = [
        re.sub(r"[^a-z0-9]+", "_", synonyms[str(n)].split(",")[0].lower()).strip("_") for n in range(len(synonyms))
    ]
    uses = Counter(names)  # ImageNet has both a bird and a machine called "crane".
    return [name if uses[name] == 1 else f"{name}_{index}" for index, name in enumerate(names)]


def _download(repository: str, name: str) -> Path:
    try:
        return Path(hf_hub_download(repository, name))
    except OSError as error:
        cause = str(error).splitlines()[0]
        raise CascadeError(f"cannot download {repository} from Hugging Face ({cause}); check the network") from None
