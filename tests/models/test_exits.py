import numpy as np
import pytest

from cascade_core.interpreter import Model
from cascade_models.exits import training
from cascade_models.exits.design import Convolution, Design
from cascade_models.exits.plan import Plan, trained_head
from cascade_models.exits.school import School
from cascade_models.graph import flatbuffer
from cascade_models.options import Options
from tests.support import networks

NETWORK = networks.network()
SAMPLES = networks.samples(NETWORK, 60, 0)


@pytest.fixture(autouse=True)
def brief_training(monkeypatch):
    monkeypatch.setattr(training, "_WORK", 1e8)


@pytest.mark.parametrize("first", [Convolution(8, 4, 2), Convolution(8)])
def test_a_shipped_head_computes_what_was_trained(monkeypatch, first):
    kept, fold = [], training._folded
    monkeypatch.setattr(training, "_folded", lambda model: kept.append(model) or fold(model))
    site, layers = NETWORK.sites[0], (first, Convolution(8, 3, 2, depthwise=True), Convolution(12))
    plan = Plan(site, site, Design(site.grid, 3, convolutions=layers, averages=True, hidden=16))
    inputs = np.random.default_rng(0).normal(3, 2, (200, *site.grid)).astype(np.float32)
    head = training.train(plan, {plan.pooled: inputs}, training.Teacher(10 * inputs.mean(axis=(1, 2))))
    shipped = Model(flatbuffer.write([plan.pooled], [head.attach(plan.design, plan.pooled)[0]]))
    trained = kept[0]((inputs[:4] - head.mean) / head.deviation)[0].numpy()
    assert np.abs(trained).max() > 0.05
    assert np.concatenate([shipped([x[None]])[0] for x in inputs[:4]]) == pytest.approx(trained, abs=1e-4)


def test_a_plan_in_focus_gets_the_memory_of_the_others_which_can_still_be_taught(caplog):
    small, large = (trained_head(NETWORK, site, 3, 1e5, 1e6) for site in NETWORK.sites[0:3:2])
    school = School(NETWORK, SAMPLES, [small, large], Options(view_bytes=2_000_000))

    def views(plan):
        with caplog.at_level("INFO"):
            school.teach(plan)
        return int(caplog.messages[-1].split()[-2].replace(",", ""))

    shared = views(small)
    school.focus(small)
    assert views(small) > 1.5 * shared and views(large) > shared
