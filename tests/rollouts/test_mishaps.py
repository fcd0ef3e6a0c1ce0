import signal

from benchmarks.harness import Rig
from benchmarks.rollout import Victims
from benchmarks.rollout_victim import STEPS
from cascade_worker import Worker
from tests.support.rollouts import NEW, OLD, roll_out


def test_a_device_that_is_killed_at_every_step_starts_each_time_and_arrives():
    with Rig() as rig, Worker(OLD, rig.url, threads=1):
        OLD.save(rig.folder / "installed.cascade")
        victims = Victims(rig, 1)
        victims.restart(*[("kill", [step]) for step in STEPS])
        roll_out(rig.url, NEW)
        victims.arrive(NEW)
        log = victims.log("cam-00")
        assert victims.exits == {-signal.SIGKILL: len(STEPS)}
        assert [line[1] for line in log if line[0] == "kill"] == list(STEPS)
        assert [line[1] for line in log if line[0] == "started"] == [OLD.id] * len(STEPS) + [NEW.id]
        assert [path.name for path in (rig.folder / "cam-00" / "bundles").iterdir()] == [f"{NEW.id}.cascade"]
