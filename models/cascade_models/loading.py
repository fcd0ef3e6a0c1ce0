"""Turns the files that a user names into a network and its samples."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import prod
from pathlib import Path
from typing import Literal

import numpy as np

from cascade_core.errors import InputError
from cascade_core.files import read_text
from cascade_core.interpreter import Model
from cascade_models.classifier import Classifier, is_keras_file, open_classifier, read_classifier
from cascade_models.dataset import CACHE_BYTES, Samples, load_samples
from cascade_models.graph import flatbuffer
from cascade_models.labels import LabelIndex, parse_labels
from cascade_models.metadata import Normalization
from cascade_models.network import NORMALIZATIONS, Network
from cascade_models.profile import Profile
from cascade_models.timing import seconds_of

log = logging.getLogger(__name__)

_MOST_SAMPLES, _ALWAYS_ALLOWED = 60_000, 6000


@dataclass(frozen=True)
class ModelFiles:
    path: Path
    labels: Path | None = None
    normalize: str | None = None
    resize: Literal["crop", "stretch"] = "crop"
    classes: tuple[str, ...] = ()  # the names to keep; none keeps all


def load(files: ModelFiles, data: Path) -> tuple[Network, Samples]:
    model = open_classifier(files.path)
    labels = _labels(model, files.labels)
    if not (normalization := _normalization(model, files.normalize)):
        raise InputError(_ask_for_normalization(model, labels, files, data))
    network = _network(model, labels, normalization, files)
    size = prod(network.spec.tensor.shape) * np.dtype(network.spec.tensor.dtype).itemsize
    most = int(np.clip(CACHE_BYTES // size, _ALWAYS_ALLOWED, _MOST_SAMPLES))
    return network, load_samples(data, network.spec, network.labels, most, set(labels) - set(network.labels))


def load_little(files: ModelFiles, big: Network) -> Network:
    """Its classes are matched to the big model's by name, or by position if it has as many and no names."""
    model = open_classifier(files.path)
    if not (normalization := _normalization(model, files.normalize or (None if big.spec.is_image else "none"))):
        raise InputError(f"{files.path} does not say how its input is normalised; give `--little-normalize`")
    is_named = files.labels or model.label_text
    if not is_named and model.logits.size == len(big.labels):
        return Network.of(model, big.labels, normalization, beside=big)
    little = Network.of(model, _labels(model, files.labels), normalization, beside=big)
    index = LabelIndex(little.labels)
    found = [number for label in big.labels if (number := index.find_any_of(label)) is not None]
    if is_named and len(set(found)) == len(big.labels):
        return replace(little.keep(found), labels=big.labels)
    log.info("The little model lacks some of the classes, so its exits learn them from its features alone")
    return little


def slowdown(profile: Profile, networks: Sequence[Network]) -> float:
    """Return how many times slower the profiled device is than this machine."""
    for network in networks:
        if network.digest == profile.model:
            return float(f"{profile.seconds / seconds_of(network.whole()):.3g}")
    raise InputError("the device profile is of another model; run `cascade profile` on the device with this one")


def trained_jointly(files: ModelFiles, network: Network, samples: Samples) -> Network:
    """Fine-tune all layers of a Keras model for its exits. The result is the full model from then on."""
    if not is_keras_file(files.path):
        raise InputError("`--joint` retrains the model, so it needs a .keras or .h5 file; give one, or leave it out")
    from cascade_models.convert import convert_keras, load_keras
    from cascade_models.joint import train_jointly

    log.info("Training all layers jointly, on %s samples", f"{len(samples):,}")
    model, prepare = load_keras(files.path), Model(flatbuffer.write([network.sample], [network.sites[0].tensor]))
    samples = samples.head(CACHE_BYTES // network.sites[0].tensor.nbytes)
    train_jointly(model, np.concatenate([prepare([x])[0] for x in samples]), None if files.classes else samples.labels)
    tuned = read_classifier(convert_keras(model))
    return _network(tuned, _labels(tuned, files.labels), NORMALIZATIONS[network.spec.normalize], files)


def _network(model: Classifier, labels: tuple[str, ...], normalization: Normalization, files: ModelFiles) -> Network:
    network = Network.of(model, labels, normalization, files.resize)
    if not files.classes:
        return network
    index = LabelIndex(labels)
    kept = [index.require(name, "the class") for name in files.classes]
    if len(set(kept)) != len(kept) or len(kept) < 2:
        raise InputError("`--classes` must name two or more classes, each once")
    return network.keep(kept)


def _labels(model: Classifier, path: Path | None) -> tuple[str, ...]:
    count = model.logits.size
    if path:
        return parse_labels(read_text(path), count, str(path))
    if model.label_text:
        return parse_labels(model.label_text, count, "the label file inside the model")
    return tuple(map(str, range(count)))


def _normalization(model: Classifier, name: str | None) -> Normalization | None:
    return NORMALIZATIONS[name] if name else model.normalization


def _ask_for_normalization(model: Classifier, labels: tuple[str, ...], files: ModelFiles, data: Path) -> str:
    """A wrong guess would fail silently, so the user decides, from the accuracy under each if there are labels."""
    ranges = {"raw": "0..255", "unit": "0..1", "signed": "-1..1; Teachable Machine", "imagenet": "PyTorch, timm"}
    samples = None
    for name in ranges:
        try:
            network = _network(model, labels, NORMALIZATIONS[name], files)
            dropped = set(labels) - set(network.labels)
            samples = samples or load_samples(data, network.spec, network.labels, 100, dropped)
        except InputError:
            continue
        if samples.labels is not None:
            run = Model(network.whole())
            right = np.mean(np.array([run([sample])[0].argmax() for sample in samples]) == samples.labels)
            ranges[name] += f"; {right:.0%} accuracy on {len(samples)} samples"
    if samples is None and data.is_file():
        return f"{data} holds no pixels for this model; if its arrays are the model's input, give `--normalize none`"
    choices = ", ".join(f"{name} ({meaning})" for name, meaning in ranges.items())
    return f"the model does not say how its input is normalised; give `--normalize` {choices}, or none (for arrays)"
