"""What the device and a worker say about each photo, computed once, so that long streams can be resampled."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageFilter

from cascade_broker.messages import TOP, Answer, request_size
from cascade_core.bundle import Bundle
from cascade_core.interpreter import Array
from cascade_core.runner import Runner
from cascade_core.samples import prepare
from cascade_device.audit import Case, answer_of
from cascade_device.offload import Question
from cascade_device.policy import Policy


def darken(pixels: Array) -> Array:
    return np.rint(pixels * 0.1).astype(np.uint8)


def blur(pixels: Array) -> Array:
    blurred = Image.fromarray(pixels.squeeze()).filter(ImageFilter.GaussianBlur(max(1, len(pixels) / 56)))
    return np.asarray(blurred).reshape(pixels.shape)


class Photo:
    """It runs through the bundle's own stages, and through the codec at each level when that is first asked for."""

    def __init__(self, folder: str, sample: Array, device: Runner, worker: Runner) -> None:
        self.folder, self._device, self._worker = folder, device, worker
        self.guesses, self._tensor = device.trace(sample)
        self.truth = worker.trace(self._tensor)[0][-1].index  # the full model's class
        self._replies: dict[int, tuple[Answer, int]] = {}

    def serve(self, policy: Policy) -> tuple[Case, int]:
        """The cascade's answer, and the bytes of its requests."""
        asked: dict[Question, Answer] = {}
        answer = answer_of(policy, self.guesses, lambda question: asked.setdefault(question, self.reply(question)))
        assert answer is not None
        return Case(answer, asked), self.cost(list(asked))

    def reply(self, question: Question) -> Answer:
        return self._at(question[0])[0]

    def cost(self, questions: Sequence[Question]) -> int:
        return sum(self._at(level)[1] for level, _ in questions)

    def _at(self, level: int) -> tuple[Answer, int]:
        if level not in self._replies:
            payload = self._device.encode(self._tensor, level)
            last = self._worker.trace(self._worker.decode(payload, level))[0][-1]
            self._replies[level] = Answer(0, 0, 0, last.exit, True, tuple(last.top(TOP))), request_size(len(payload))
        return self._replies[level]


def study(bundle: Bundle, paths: Sequence[Path], shifts: Sequence[Callable[[Array], Array]]) -> list[list[Photo]]:
    """The photos under each of the shifts."""
    if bundle.tiers != 2 or bundle.exits_before(1) != bundle.early_exits:
        raise SystemExit("this benchmark takes a bundle with one cut and no early exit behind it")
    runners, spec = (Runner(bundle, 0), Runner(bundle, 1)), bundle.manifest.input
    return [[Photo(path.parent.name, shift(prepare(path, spec)), *runners) for path in paths] for shift in shifts]
