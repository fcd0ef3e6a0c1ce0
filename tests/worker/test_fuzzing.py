import logging

from cascade_device import Device
from tests.support.brokers import until
from tests.support.bundles import toy_bundle, toy_images
from tests.support.fuzzing import fuzz_fleet, fuzz_parsers


def test_parsers_raise_only_their_own_errors():
    for name, tally in fuzz_parsers(300).items():
        assert tally["taken"] and tally["refused"], name


def test_mutated_messages_stop_neither_device_nor_worker(broker, serve, connect, caplog):
    bundle, [image] = toy_bundle(), toy_images(1)
    worker = serve(bundle, broker, "w")
    with Device(bundle, broker.url, "cam", state_dir=False) as device:
        assert device.wait_for_worker(60)
        frames = [
            device.submit(image, threshold=1, timeout=1) for _ in fuzz_fleet(connect(broker), bundle, "cam", "w", 2000)
        ]
        assert len({frame.result(60).seq for frame in frames}) == 50
        until(lambda: device.classify(image, threshold=1).source == "remote", 60)
    assert worker.counters().refused > 100
    assert not [record for record in caplog.records if record.levelno >= logging.ERROR]
