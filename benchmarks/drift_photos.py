"""What the device and a worker say about each photo, computed once, so that long streams can be resampled."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from PIL import Image, ImageFilter

from cascade_broker.messages import TOP, Answer, request_size
from cascade_core.bundle import Bundle
from cascade_core.interpreter import Array
from cascade_core.runner import Guess, Runner
from cascade_core.samples import prepare
from cascade_device.audit import Case, answer_of
from cascade_device.offload import Question
from cascade_device.policy import Policy


def darken(pixels: Array) -> Array:
    return np.rint(pixels * 0.06).astype(np.uint8)


def blur(pixels: Array) -> Array:
    return np.asarray(Image.fromarray(pixels).filter(ImageFilter.GaussianBlur(3)))


@dataclass(eq=False)
class Photo:
    folder: str
    guesses: list[Guess]
    replies: dict[int, tuple[Answer, int]]  # by codec level, with the request's bytes
    truth: int = field(init=False)  # the full model's class

    def __post_init__(self) -> None:
        self.truth = self.replies[0][0].top[0][0]

    def serve(self, policy: Policy) -> tuple[Case, int]:
        """The cascade's answer, and the bytes of its requests."""
        asked: dict[Question, Answer] = {}
        answer = answer_of(policy, self.guesses, lambda question: asked.setdefault(question, self.reply(question)))
        assert answer is not None
        return Case(answer, asked), self.cost(list(asked))

    def reply(self, question: Question) -> Answer:
        return self.replies[question[0]][0]

    def cost(self, questions: Sequence[Question]) -> int:
        return sum(self.replies[level][1] for level, _ in questions)


def study(bundle: Bundle, paths: Sequence[Path], levels: Sequence[int], shift: Callable[[Array], Array]) -> list[Photo]:
    """Run each photo through the bundle's own stages and codec, at each of the levels."""
    if bundle.tiers != 2 or bundle.exits_before(1) != bundle.early_exits:
        raise SystemExit("this benchmark takes a bundle with one cut and no early exit behind it")
    device, worker, photos = Runner(bundle, 0), Runner(bundle, 1), []
    for path in paths:
        guesses, tensor = device.trace(shift(prepare(path, bundle.manifest.input)))
        replies = {}
        for level in levels:
            payload = device.encode(tensor, level)
            last = worker.trace(worker.decode(payload, level))[0][-1]
            replies[level] = Answer(0, 0, 0, last.exit, True, tuple(last.top(TOP))), request_size(len(payload))
        photos.append(Photo(path.parent.name, guesses, replies))
    return photos
