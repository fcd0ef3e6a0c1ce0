"""Turns plans into exits, from one pass over the training views."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from cascade_core.interpreter import Array
from cascade_models.classifier import Site
from cascade_models.dataset import Samples
from cascade_models.exits import design
from cascade_models.exits.plan import Exit, Plan
from cascade_models.exits.training import Teacher, train
from cascade_models.exits.views import Views
from cascade_models.graph import layers
from cascade_models.graph.nodes import Tensor
from cascade_models.network import Network
from cascade_models.options import Options
from cascade_models.quantize import CALIBRATING, quantized

log = logging.getLogger(__name__)


class School:
    def __init__(self, network: Network, samples: Samples, plans: Sequence[Plan], options: Options) -> None:
        """The paper's exits learn the labels, or else the full model's answers, from the samples as they are."""
        self._network, self._labels, self._as_paper = network, samples.labels, options.method == "paper"
        self._views = Views(network, samples, options.view_bytes, 0 if self._as_paper else options.effort)
        self._values: dict[Tensor, Array] = {}
        self._collect(plans)

    def focus(self, plan: Plan) -> None:
        """Take many more views for this plan, if its inputs alone leave room for them."""
        if self._views.fitting(self._tensors([plan])) > 1.5 * len(self._teacher.logits):
            self._collect([plan])

    def _tensors(self, plans: Sequence[Plan]) -> list[Tensor]:
        last = self._network.sites[-1]
        features = layers.pool(last.as_grid(last.tensor), *last.grid[:2])
        return [self._network.logits, features, *(tensor for plan in plans for tensor in _inputs(plan))]

    def _collect(self, plans: Sequence[Plan]) -> None:
        log.info("Running the model on the training samples")
        self._values.clear()
        tensors = self._tensors(plans)
        self._values = self._views.collect(tensors)
        logits, features = self._values[tensors[0]], self._values[tensors[1]]
        if self._as_paper:
            classes = logits.argmax(axis=1) if self._labels is None else self._labels[: len(logits)]
            self._teacher = Teacher(np.float32(30) * (classes[:, None] == np.arange(logits.shape[1])), temperature=1)
        else:
            self._teacher = Teacher.of(logits, features) if features[0].size <= 4096 else Teacher(logits)

    def teach(self, plan: Plan, effort: float = 1.0) -> Exit:
        if plan.pooled not in self._values:
            self._collect([plan])
        log.info("Training a %s, on %s views", plan, f"{len(self._teacher.logits):,}")
        head = train(plan, self._values, self._teacher, effort)
        logits, features = head.attach(plan.design, plan.pooled)
        if plan.reads.tensor.quantization:
            examples = self._views.collect([plan.real], CALIBRATING)[plan.real]
            logits, features = quantized(plan.real, [logits, features], examples)
        if plan.prior:
            logits = layers.add_tensors(logits, layers.multiply(plan.prior, head.prior_gain))
        return Exit(plan, logits, features)

    def chain(self, exits: Sequence[Exit]) -> list[Exit]:
        """Let each exit read the features of the one before it too, which are there for free."""
        plans = []
        for before, after in pairwise(exits):
            reads = Site(after.plan.site.number, before.features, "EXIT", 0, 0)
            plans.append(
                Plan(after.plan.site, reads, design.correction(reads.grid, after.logits.size, 0), after.logits)
            )
        self._values.clear()
        self._values |= self._views.collect([t for plan in plans for t in _inputs(plan)], len(self._teacher.logits))
        chained = [
            replace(old, logits=self.teach(plan).logits, state=plan.reads.tensor)
            for old, plan in zip(exits[1:], plans, strict=True)
        ]
        return [exits[0], *chained]


def _inputs(plan: Plan) -> list[Tensor]:
    return [plan.pooled, *filter(None, [plan.prior])]
