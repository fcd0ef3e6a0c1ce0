"""MNIST and CIFAR-10 (the paper's sections 5.1 and 5.2): five exits, with every stage on the device."""

import logging
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path
from typing import Any, Literal

import numpy as np

from cascade_cli.reproduce import bundles, figures, published
from cascade_cli.reproduce.intervals import added_error
from cascade_cli.reproduce.results import Chosen, Method, MethodName, Setup, Small
from cascade_cli.reproduce.shares import of_exits, shares
from cascade_cli.reproduce.sweeps import Traced
from cascade_cli.reproduce.timing import Setting, spread, time_settings
from cascade_cli.reproduce.traces import Trace
from cascade_cli.reproduce.workspace import Workspace
from cascade_core.bundle import Bundle
from cascade_core.files import write_atomic
from cascade_models.alternatives import all_local
from cascade_models.bounds import fewest_samples
from cascade_models.build import build
from cascade_models.certify import RUNGS, certify
from cascade_models.classifier import open_classifier
from cascade_models.convert import convert_keras
from cascade_models.joint import train_jointly
from cascade_models.network import NORMALIZATIONS, Network
from cascade_models.options import Options
from cascade_models.recipes import datasets
from cascade_models.recipes.datasets import Split, unit
from cascade_models.recipes.small import CIFAR10, MNIST, first_layers
from cascade_models.recipes.training import Recipe, train

log = logging.getLogger(__name__)

_VIEW_BYTES = 3_600_000_000  # room for the activations of about 100,000 images
_SWEEP_SAMPLES = 1000  # for the times in the tables; the chosen thresholds are timed on every test sample


@dataclass(frozen=True)
class Task:
    name: Literal["mnist", "cifar10"]
    recipe: Recipe
    labels: tuple[str, ...]
    budget: float  # the error that the cascade may add
    disagreement: float  # about what comes with that error; the search compares exits at this level
    exits: tuple[int, ...] | None = None  # of the best bundle; None searches
    effort: float = 1.0  # for those exits
    deforms: bool = False  # the exits learn from variations too, as the paper's do on MNIST
    has_rivals: bool = False  # the paths trained from scratch, and Big-little


TASKS = {
    "mnist": Task("mnist", MNIST, tuple("0123456789"), 0.0003, 0.003, deforms=True),
    "cifar10": Task(
        "cifar10",
        CIFAR10,
        ("airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck"),
        0.0025,
        0.03,
        exits=(0,),  # on the validation images, one large exit beats the two small ones that the search keeps
        effort=3,
        has_rivals=True,
    ),
}


class SmallExperiment:
    """Creating it does all the training and building. `measure` then needs an idle machine."""

    def __init__(self, task: Task, source: Path | None, output: Path, joint: bool = False) -> None:
        self._task = task
        self._data = data = datasets.load(task.name, task.recipe.shape, source)
        self._work = work = Workspace(output, task.name, [str(task.recipe.epochs), *data.arrays])
        model = work.file(f"{task.name}.tflite", lambda: convert_keras(self._train(task.recipe)))
        write_atomic(output / model.name, model.read_bytes())
        network = self._open(model)
        self._uncut = self._traced(all_local(network))
        options = Options(task.disagreement, cuts=(), view_bytes=_VIEW_BYTES)
        self._best = self._build("best", network, replace(options, exits=task.exits, effort=task.effort))
        self._best.bundle.save(output / f"{task.name}.cascade")
        five = replace(options, exits=exit_sites(network))
        plain = replace(five, method="paper")
        self._methods: dict[MethodName, Traced] = {"paper": self._build("paper", network, plain)}
        if joint:
            retrained = self._open(work.file("joint.tflite", self._train_jointly))
            self._methods["joint"] = self._build("joint", retrained, plain)
        self._methods["ours"] = self._build("ours", network, five)

        self._from_scratch: list[Traced] = []
        self._big_little: Traced | None = None
        if task.has_rivals:
            paths = [self._trained_alone(depth) for depth in range(1, len(task.recipe.hidden))]
            self._from_scratch = [self._traced(all_local(self._open(path))) for path in paths]
            self._big_little = self._traced(bundles.big_little(network, self._open(paths[0], beside=network)))
        else:
            typical = shares(self._methods["paper"].trace, data.test.y).typical
            figures.contact_sheet(data.test.x, typical, output / f"{task.name}-typical.png")

    def measure(self) -> Small:
        task, test, little = self._task, self._data.test, self._big_little
        thresholds = list(published.THRESHOLDS[task.name])
        log.info("Timing each exit and threshold")
        swept = [
            s for each in (self._uncut, *self._methods.values(), little) if each for s in each.settings(thresholds)
        ]
        times = time_settings(swept, test.x[spread(_SWEEP_SAMPLES, len(test))])
        log.info("Timing the chosen thresholds")
        everyone = self._uncut, self._best, *self._methods.values()
        times |= time_settings([Setting(each.bundle, ()) for each in everyone], test.x)

        def chosen(traced: Traced) -> Chosen:
            trace, own = traced.trace, traced.bundle.default_point.thresholds
            wrong = trace.ranks(own) > 0
            added, answered = added_error(wrong, trace.rank[:, -1] > 0), of_exits(trace, trace.answering(own))
            return Chosen(own, float(wrong.mean()), added, answered, times[Setting(traced.bundle, ())])

        def method(traced: Traced) -> Method:
            return Method(traced.sweep(thresholds, times), chosen(traced), shares(traced.trace, test.y))

        macs = np.cumsum([stage.macs for stage in self._best.bundle.manifest.stages])

        return Small(
            experiment=task.name,
            setup=Setup.of(self._data),
            epochs=task.recipe.epochs,
            budget=task.budget,
            uncut=self._uncut.row((), times),
            methods={name: method(traced) for name, traced in self._methods.items()},
            best=chosen(self._best),
            best_at=(macs[:-1] / self._uncut.bundle.manifest.stages[0].macs).tolist(),
            from_scratch=[float(np.mean(each.trace.rank > 0)) for each in self._from_scratch],
            big_little=little.sweep(thresholds, times) if little else None,
        )

    def _train(self, recipe: Recipe) -> Any:
        return train(recipe, self._data, self._work.steps / f"{recipe.name}.checkpoint.npz")

    def _trained_alone(self, depth: int) -> Path:
        recipe = first_layers(self._task.recipe, depth)
        return self._work.file(f"{recipe.name}.tflite", lambda: convert_keras(self._train(recipe)))

    def _train_jointly(self) -> bytes:
        model, examples = self._train(self._task.recipe), self._examples()[-len(self._data.train) :]
        train_jointly(model, unit(examples.x), examples.y, epochs=1)
        return convert_keras(model)

    def _examples(self) -> Split:
        """The training images, and after them a variation of each if the task deforms."""
        known, rng = self._data.train, np.random.default_rng(0)
        if not self._task.deforms:
            return known
        batches = np.array_split(known.x, len(known) // 1000 + 1)
        varied = [np.rint(255 * self._task.recipe.augment(unit(x), rng)).astype(np.uint8) for x in batches]
        return Split(np.concatenate([known.x, *varied]), np.tile(known.y, 2))

    def _open(self, model: Path, beside: Network | None = None) -> Network:
        return Network.of(open_classifier(model), self._task.labels, NORMALIZATIONS["unit"], beside=beside)

    def _traced(self, bundle: Bundle) -> Traced:
        return Traced(bundle, Trace.of(self._work, "test", bundle, self._data.test))

    def _build(self, name: str, network: Network, options: Options) -> Traced:
        def make() -> Bundle:
            built = build(network, replace(self._data, train=self._examples()).parts(network.spec), options)
            if len(built.trial.samples) >= fewest_samples(budget := self._task.budget):
                manifest = certify(built.trial, built.path, replace(options, max_accuracy_loss=budget))
            else:  # no certificate can resolve so small a budget, so the measured error picks the point
                trace = Trace.of(self._work, "validation", built.bundle, self._data.validation)
                path = trace.affordable(built.path, budget)
                manifest = certify(built.trial, path, replace(options, max_disagreement=RUNGS[-1]))
            return Bundle.create(manifest, built.bundle.parts)

        return self._traced(self._work.bundle(name, make))


def exit_sites(network: Network) -> tuple[int, ...]:
    """The input, and each hidden layer's pooled output but the last, which feeds the network's own exit."""
    layers = [min(sites, key=lambda site: site.tensor.size) for _, sites in groupby(network.sites, lambda s: s.macs)]
    return tuple(site.number for site in layers[:-1])
