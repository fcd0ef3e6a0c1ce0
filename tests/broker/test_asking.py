"""Faults and load, on an injected clock. `benchmarks/faults.py` does the same with processes and real time."""

import math
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cascade_broker.asking import MAX_OPEN, MAX_OPEN_BYTES, RETRY_BURST, RETRY_SHARE, Question
from cascade_broker.messages import Answer, Hello, Offer, Why
from tests.support.simulation import MODEL, Frame, World, status_of


def reasons(frames):
    return Counter(frame.reason for frame in frames)


def test_healthy_workers_share_the_load_with_no_extra_traffic():
    world = World()
    frames = world.stream(30)
    world.check_promise()
    assert reasons(frames) == {None: 600}
    assert len(world.requests()) == 600
    assert all(worker.requests > 100 for worker in world.workers.values())


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("fps", [1, 20, 200])
def test_a_frozen_worker_costs_no_frame(seed, fps):
    world = World(seed=seed)
    world.stream(5, fps)
    frozen = world.workers["w0"]
    frozen.silent, before = True, frozen.requests
    frames = world.stream(10, fps)
    world.check_promise()
    assert set(reasons(frames)) == {None}
    assert frozen.requests - before <= 10


def test_a_thawed_worker_gets_its_share_again():
    world = World()
    world.workers["w0"].silent = True
    world.stream(5)
    world.workers["w0"].silent = False
    world.stream(40)
    before = world.workers["w0"].requests
    world.stream(10)
    assert world.workers["w0"].requests - before > 20


def test_a_killed_workers_requests_go_elsewhere_at_once():
    world = World(workers=2, seconds=0.05)
    frames = [world.ask() for _ in range(4)]
    world.run(0.01)
    assert world.workers["w0"].requests
    world.kill("w0")
    world.run(0.24)
    assert reasons(frames) == {None: 4}


def test_without_a_worker_or_broker_frames_fail_at_once():
    world = World(workers=1, seconds=0.5)
    under_way = world.ask()
    world.kill("w0")
    later = world.ask()
    world.disconnect()
    offline = world.ask()
    assert [frame.reason for frame in (under_way, later, offline)] == ["no_worker", "no_worker", "no_broker"]


def test_a_slow_worker_gets_little():
    world = World()
    world.workers["w0"].seconds *= 10
    frames = world.stream(30)
    world.check_promise()
    assert reasons(frames) == {None: 600}
    assert world.workers["w0"].requests < 30


def test_a_broker_restart_fails_open_frames_and_then_all_is_as_before():
    world = World(seconds=0.1)
    under_way = world.ask()
    world.disconnect()
    outage = world.stream(2)
    world.connect()
    after = world.stream(2, fps=5)
    world.check_promise()
    assert reasons([under_way, *outage]) == {"no_broker": 41}
    assert reasons(after) == {None: 10}


def test_a_black_hole_stops_offloading_and_probes_find_the_way_back():
    world = World()
    world.stream(2)
    world.black_hole(True)
    world.stream(5)
    since = world.now
    dark = world.stream(60)
    assert reasons(dark) == {"no_worker": 1200}
    assert not world.requests(since)
    assert sum(time >= since for time, _, _ in world.sent) < 60
    assert world.checks, "the connection should have been tested"
    world.black_hole(False)
    world.stream(3)
    after = world.stream(2)
    world.check_promise()
    assert reasons(after) == {None: 40}


def test_an_only_worker_that_was_frozen_is_used_again_soon():
    world = World(workers=1)
    world.workers["w0"].silent = True
    world.stream(600, fps=1)
    world.workers["w0"].silent = False
    world.stream(3, fps=1)
    assert reasons(world.stream(3, fps=1)) == {None: 3}


def test_a_throttled_link_carries_what_fits_and_recovers():
    world = World()
    world.stream(2)
    world.kbits = 64  # 2.7 requests a second
    world.stream(25)
    since, frames = world.now, world.stream(20)
    world.run(1)
    counts = reasons(frames)
    assert set(counts) == {None, "slow_link"}
    assert counts[None] >= 40
    assert len(world.requests(since)) == counts[None]
    world.kbits = math.inf
    world.stream(2)
    after = world.stream(2)
    world.check_promise()
    assert reasons(after) == {None: 40}


def test_nothing_is_uploaded_over_a_link_slower_than_the_timeout():
    world = World()
    world.delay = 0.4
    world.stream(15, fps=2, timeout=0.5)
    since, frames = world.now, world.stream(30, fps=2, timeout=0.5)
    assert reasons(frames) == {"slow_link": 60}
    assert not world.requests(since)
    assert world.asker.round_trip(world.now) == pytest.approx(0.8, abs=0.01)
    patient = world.ask(timeout=2)
    world.check_promise()
    assert patient.reason is None


def test_late_and_duplicated_replies_answer_nothing_twice_or_wrongly():
    world = World()
    for worker in world.workers.values():
        worker.echoes = (0.001, 0.3, 2.0)
    world.workers["w0"].lateness = 1.5
    frames = world.stream(20)
    world.check_promise()
    assert reasons(frames) == {None: 400}


def test_replies_to_another_boot_or_of_the_wrong_kind_are_ignored():
    world = World(workers=1, seconds=0.5)
    frame = world.ask()
    id_ = world.requests()[-1].id
    world.asker.on_reply(Answer(id_ ^ 1 << 31, 0, 0, 1, True, ((999, 1.0),)), world.now)
    world.asker.on_reply(Offer(id_, 0, "w0"), world.now)
    world.check_promise()
    assert frame.reason is None
    assert World(seed=1).sent[0][2].id != World(seed=2).sent[0][2].id


@pytest.mark.parametrize(("why", "reason"), [(Why.BUSY, "busy"), (Why.MALFORMED, "refused"), (Why.FAILED, "refused")])
def test_refusals_are_retried_within_a_cap(why, reason):
    world = World()
    for worker in world.workers.values():
        worker.refuses = why
    frames = world.stream(50)
    world.check_promise()
    assert reasons(frames) == {reason: 1000}
    assert 1000 < len(world.requests()) <= 1000 * (1 + RETRY_SHARE) + RETRY_BURST


@pytest.mark.parametrize("why", list(Why))
def test_one_refusing_worker_costs_no_frame(why):
    world = World()
    world.workers["w0"].refuses = why
    frames = world.stream(50)
    world.check_promise()
    assert reasons(frames) == {None: 1000}


def test_retries_and_probes_can_be_vetoed():
    world = World(allow=lambda size: False)
    for worker in world.workers.values():
        worker.silent = True
    world.ask()
    world.run(30)
    assert len(world.sent) == 1


def test_background_requests_are_never_retried():
    world = World()
    for worker in world.workers.values():
        worker.silent = True
    frame = world.ask(background=True)
    world.check_promise()
    assert (frame.reason, len(world.requests())) == ("timeout", 1)


def test_an_expired_frame_is_not_sent():
    world = World()
    assert world.ask(timeout=0).reason == "timeout"
    assert not world.requests()


@pytest.mark.parametrize(("size", "limit"), [(100, MAX_OPEN), (1 << 20, MAX_OPEN_BYTES >> 20)])
def test_what_is_in_flight_is_bounded(size, limit):
    world = World()
    frames = [world.ask(size=size) for _ in range(limit + 5)]
    assert len(world.requests()) == limit
    assert reasons(frames[limit:]) == {"backlog": 5}


def test_three_times_the_capacity_still_gets_the_capacity_on_time():
    world = World(seconds=0.05)
    frames = world.stream(20, fps=180)
    world.check_promise()
    assert set(reasons(frames)) == {None, "busy"}
    assert reasons(frames)[None] > 0.95 * 60 * 20


def test_workers_are_found_by_hello_where_wildcards_get_no_retained_messages():
    world = World(announce=False)
    frames = world.stream(5)
    assert reasons(frames) == {None: 100}
    assert all(worker.requests for worker in world.workers.values())
    assert [route for _, route, message in world.sent if isinstance(message, Hello)] == ["all"]


def test_hellos_thin_out_while_nobody_answers():
    world = World(workers=0)
    world.run(3600)
    assert 10 < len(world.sent) < 45


def test_a_draining_worker_gets_nothing_new_and_its_answers_still_count():
    world = World(workers=1, seconds=0.1)
    under_way = world.ask()
    world.asker.on_status("w0", status_of("w0", model=None), world.now)
    later = world.ask()
    world.check_promise()
    assert (under_way.reason, later.reason) == (None, "no_worker")


def test_a_worker_of_another_bundle_is_not_asked():
    world = World()
    frame = Frame(0, world.now, world.now + 1)
    world.asker.ask(frame, Question(MODEL[::-1][:7] + b"?", 1, b"", 0), frame.deadline, world.now)
    world.run(0.01)
    assert frame.reason == "no_worker"
    assert not world.requests()


def test_a_pool_is_tried_twice_and_lasts_as_long_as_any_member():
    world = World(workers=0)
    for name in ("a", "b"):
        world.asker.on_status(name, status_of(name, pool="p"), world.now)
    world.asker.on_status("a", None, world.now)
    frame = world.ask()
    world.run(0.5)
    assert [route for _, route, message in world.sent if not isinstance(message, Hello)] == ["p", "p"]
    world.asker.on_status("b", None, world.now)
    world.run(0)
    assert frame.reason == "no_worker"


_NAMES = st.sampled_from(["w0", "w1", "w2"])
_EVENTS = st.one_of(
    st.tuples(st.just("stream"), st.sampled_from([0.05, 0.5, 2]), st.sampled_from([0.01, 0.2, 1, 5])),
    st.tuples(st.just("worker"), _NAMES, st.just("silent"), st.booleans()),
    st.tuples(st.just("worker"), _NAMES, st.just("refuses"), st.sampled_from([None, *Why])),
    st.tuples(st.just("worker"), _NAMES, st.sampled_from(["seconds", "lateness"]), st.sampled_from([0.001, 0.3, 3])),
    st.tuples(st.just("worker"), _NAMES, st.just("echoes"), st.just((0.0, 0.7))),
    st.tuples(st.just("status"), _NAMES, st.booleans()),
    st.tuples(st.just("kbits"), st.sampled_from([8, 64, math.inf])),
    st.tuples(st.just("black_hole"), st.booleans()),
    st.tuples(st.sampled_from(["connect", "disconnect"])),
)


@given(st.lists(_EVENTS, min_size=10, max_size=30))
def test_any_mix_of_faults_keeps_the_promise_and_mends(events):
    world = World()
    for kind, *values in events:
        match kind:
            case "stream":
                world.stream(values[0], timeout=values[1])
            case "worker":
                setattr(world.workers[values[0]], *values[1:])
            case "status":
                world.asker.on_status(values[0], status_of(values[0]) if values[1] else None, world.now)
            case "kbits":
                world.kbits = values[0]
            case _:
                getattr(world, kind)(*values)
        world.stream(0.1)
    for worker in world.workers.values():
        worker.silent, worker.refuses, worker.seconds, worker.lateness = False, None, 0.005, 0.0
    world.kbits = math.inf
    world.black_hole(False)
    world.connect()
    world.run(max(0, world._free_at - world.now))
    world.stream(20, fps=2)
    last = world.stream(2, fps=2)
    world.check_promise()
    assert reasons(last) == {None: 4}
