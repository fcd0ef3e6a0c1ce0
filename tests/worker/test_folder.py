import pytest

from cascade_worker.cores import usable_cores
from cascade_worker.folder import Folder
from tests.support.bundles import toy_bundle


@pytest.fixture
def watch(tmp_path):
    served = {}
    folder = Folder(tmp_path, lambda bundle, name: served.update({name: bundle.id}), lambda name: served.pop(name, 0))

    def scan(times=2):
        for _ in range(times):
            folder.scan()
        return list(served.values())

    return scan


def test_a_file_is_read_only_once_it_has_stopped_growing(tmp_path, watch, caplog):
    bundle, path = toy_bundle(), tmp_path / "a.cascade"
    path.write_bytes(bundle.to_bytes()[:999])
    assert watch(1) == []
    path.write_bytes(bundle.to_bytes())
    (tmp_path / "._a.cascade").write_text("what macOS leaves")
    (tmp_path / "notes.txt").write_text("no bundle")
    assert watch() == [bundle.id]
    assert not caplog.records


def test_a_damaged_replacement_is_reported_once_and_the_old_bundle_stays(tmp_path, watch, caplog):
    old, new, path = toy_bundle(), toy_bundle(seed=1), tmp_path / "a.cascade"
    old.save(path)
    watch()
    path.write_text("damaged")
    assert watch(5) == [old.id]
    assert len(caplog.records) == 1
    new.save(path)
    assert watch() == [new.id]


def test_a_renamed_file_stays_served_and_a_deleted_one_goes(tmp_path, watch):
    toy_bundle().save(tmp_path / "a.cascade")
    served = watch()
    (tmp_path / "a.cascade").rename(tmp_path / "b.cascade")
    assert [watch(1) for _ in range(3)] == [served] * 3
    (tmp_path / "b.cascade").unlink()
    assert watch() == []


def test_a_containers_quota_limits_the_threads(tmp_path):
    quota = tmp_path / "cpu.max"
    quota.write_text("50000 100000\n")
    assert usable_cores(quota) == 1
    quota.write_text("max 100000\n")
    assert usable_cores(quota) == usable_cores(tmp_path / "none")
