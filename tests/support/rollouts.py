"""An operator for a `Site`, and bundles that go wrong in different ways."""

from dataclasses import replace

from cascade_broker.connection import Connection
from cascade_broker.rollouts import chunks
from cascade_broker.rollouts.topics import Branch
from cascade_core.bundle import Bundle
from cascade_fleet.rollout.operator import Operator
from cascade_fleet.state import Target
from cascade_fleet.view import FleetView
from tests.support.bundles import toy_bundle

OLD, NEW, NEWER = (toy_bundle(seed=seed) for seed in range(3))


def roll_out(broker, bundle, percent=100, **target):
    """As the command does, it disconnects before any device is done."""
    with Connection(getattr(broker, "url", broker)) as connection:
        return Operator(FleetView(connection)).roll_out(bundle, Target.of(**target), percent)


def roll_back(broker, **target):
    with Connection(getattr(broker, "url", broker)) as connection:
        return Operator(FleetView(connection)).roll_back(Target.of(**target) if target else None)


def altered(bundle, parts=None, **fields):
    """Another bundle, whose hashes are right."""
    return Bundle.create(replace(bundle.manifest, **fields), {**bundle.parts, **(parts or {})})


def parcel_of(bundle):
    return chunks.wrap(bundle.device_copy().to_bytes())


def plant(connection, bundle_id, parcel):
    """Overwrite what the broker holds for devices under a bundle's id."""
    branch = Branch(connection.topics, "device")
    messages = {branch.chunk(name): data for name, data in (parcel.listing | parcel.body).items()}
    for topic, payload in (messages | {branch.head(bundle_id): parcel.head}).items():
        assert connection.deliver(topic, payload, retain=True).result(20)


def progress(device, state):
    """The device's progress, if it is in that state."""
    found = device.status().rollout
    return found if found and found.state == state else None
