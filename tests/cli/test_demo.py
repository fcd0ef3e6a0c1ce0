import numpy as np
import psutil

from cascade_cli.demo.phase import summary
from cascade_cli.demo.site import Site
from cascade_cli.demo.tour import Tour
from cascade_cli.main import main
from cascade_fleet.view import FleetView
from tests.support.devices import BUNDLE, CONFIDENCES, IMAGES, full_answer


def test_the_tour_scores_each_phase_and_leaves_no_process(broker, connect, bundle_path, tmp_path, capsys):
    images = IMAGES[:60]
    np.savez(tmp_path / "stream.npz", x=images, y=[full_answer(BUNDLE, image) for image in images])
    before = psutil.Process().children()
    with Site(bundle_path, broker.url, tmp_path / "stream.npz", tmp_path, frames=20, fps=20) as site:
        phases = Tour(site, FleetView(connect(broker), ladders=True)).run()
    assert psutil.Process().children() == before

    calibrated, lower, never, killed, back = phases
    assert calibrated.share("local") == killed.share("local") == np.mean(CONFIDENCES[:60] >= 0.9)
    assert lower.share("local") == np.mean(CONFIDENCES[:60] >= 0.6)
    assert never.share("local") == killed.share("remote") == 0
    assert never.accuracy > 0.95
    assert never.bytes_per_frame > lower.bytes_per_frame > 0
    assert back.share("remote") > 0
    assert "no_worker" in summary(phases).splitlines()[4]
    assert capsys.readouterr().out.count("Applied by 3 devices") == 3


def test_the_demo_overwrites_no_file(bundle_path, capsys):
    assert main(["demo", "--keep", str(bundle_path)]) == 2
    assert "exists" in capsys.readouterr().err
