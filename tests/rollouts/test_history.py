import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cascade_broker.rollouts.orders import Order, rank, wanted
from cascade_core.errors import CascadeError, InputError, PayloadError
from cascade_fleet.rollout.history import MAX_BUNDLES, History, Rollout, share_for
from cascade_fleet.state import Target

FLEET, NORTH, CAM = Target(), Target("group", "north"), Target("device", "cam-0")
DEVICES = {f"cam-{n}": [FLEET, *[NORTH][: n % 3 == 0], Target("device", f"cam-{n}")] for n in range(9)}


def name(number):
    return f"{number:016x}"


def add(history, number, target=FLEET, percent=100, bundle=None):
    return history.with_rollout(Rollout(number, name(bundle or number), target, percent, share_for(percent, DEVICES)))


def running(history):
    """What each device makes of its orders, after their trip as JSON."""
    orders = {target: Order.parse(order.encode()) for target, order in History.parse(history.encode()).orders().items()}
    entries = {device: wanted([orders[t] for t in levels if t in orders], device) for device, levels in DEVICES.items()}
    return {device: entry and entry.bundle for device, entry in entries.items()}


steps = st.tuples(st.sampled_from([FLEET, FLEET, NORTH, CAM]), st.sampled_from([100, 100, 50, 20]))


@given(st.lists(st.none() | steps, max_size=16))
def test_a_rollout_moves_only_its_devices_and_a_rollback_restores_all_or_refuses(actions):
    history, states = History(), [dict.fromkeys(DEVICES)]
    for number, action in enumerate(actions, 1):
        if action:
            history = add(history, number, *action)
            share = history.rollouts[-1].share
            moved = {d: name(number) for d, levels in DEVICES.items() if action[0] in levels and rank(d) < share}
            states.append(states[-1] | moved)
        elif (latest := history.latest()) and not latest.final:
            history = history.without(latest, latest.target)
            states.pop()
        assert running(history) == states[-1]


def test_two_rollouts_can_be_taken_back_and_the_third_is_refused():
    history = History()
    for number in range(1, 30):
        history = add(history, number)
    assert history.needed([]) == [name(29), name(28), name(27)]
    for _ in range(2):
        history = history.without(history.latest(), FLEET)
    with pytest.raises(CascadeError, match="no longer kept"):
        history.without(history.latest(), FLEET)


def test_a_widened_rollout_is_one_step_back():
    history = add(History(), 1)
    for number, percent in enumerate([10, 50, 100], 2):
        history = add(history, number, percent=percent, bundle=2)
    assert set(running(history).values()) == {name(2)}
    assert set(running(history.without(history.latest(), FLEET)).values()) == {name(1)}


def test_a_group_goes_back_alone_each_device_to_its_own_bundle():
    before = add(add(History(), 1), 2, CAM)
    history = add(before, 3)
    history = history.without(history.latest([FLEET, NORTH]), NORTH)
    assert running(history) == {d: running(before)[d] if NORTH in DEVICES[d] else name(3) for d in DEVICES}
    assert history.latest([FLEET, NORTH]).number == 1


@given(st.integers(1, 200), st.floats(0.001, 100))
def test_a_percentage_takes_that_many_devices_rounded_up(count, percent):
    devices = [f"d{number}" for number in range(count)]
    share = share_for(percent, devices)
    assert sum(rank(device) < share for device in devices) == math.ceil(round(count * percent / 100, 9))


def test_a_bundle_stays_while_a_device_runs_it():
    history = add(History(stored={name(7): True, name(8): True}), 1)
    assert history.needed({name(8), name(9)}) == [name(1), name(8)]


def test_more_bundles_than_workers_should_hold_are_refused():
    history = History()
    for number in range(1, MAX_BUNDLES + 1):
        history = add(history, number, Target("group", f"g{number}"))
    with pytest.raises(InputError, match="too many"):
        add(history, 99, NORTH)


@pytest.mark.parametrize(
    "payload", [b"{}", b"[" * 50_000, b'{"version":2,"rollouts":[]}', b'{"rollouts":[{"number":1,"bundle":"../x"}]}']
)
def test_a_malformed_order_is_refused(payload):
    with pytest.raises(PayloadError):
        Order.parse(payload)
