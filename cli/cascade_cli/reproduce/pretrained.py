"""The network of the ImageNet experiment."""

import logging
from pathlib import Path

from cascade_cli.reproduce.workspace import create_folder
from cascade_core.files import read_text, write_atomic
from cascade_models.classifier import open_classifier
from cascade_models.convert import convert_keras
from cascade_models.network import NORMALIZATIONS, Network
from cascade_models.recipes import resnet50

log = logging.getLogger(__name__)


def resnet50_in(output: Path) -> Network:
    """Open the folder's ResNet-50, after downloading and converting it if it is not there."""
    model, labels = output / "imagenet.tflite", output / "imagenet.labels.txt"
    if not (model.exists() and labels.exists()):
        create_folder(output)
        log.info("Downloading and converting ResNet-50")
        write_atomic(labels, "\n".join([*resnet50.labels(), ""]).encode())
        write_atomic(model, convert_keras(resnet50.network()))
    return Network.of(open_classifier(model), read_text(labels).split(), NORMALIZATIONS["imagenet"])
