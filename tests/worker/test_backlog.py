from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from cascade_broker.messages import Request
from cascade_worker.backlog import MAX_BACKGROUND, MAX_BYTES, MAX_GROUP, MAX_JOBS, Backlog, Job


def job(device="a", now=0.0, left_ms=60_000, seconds=0.001, background=False, payload=b""):
    return Job(device, Request(0, bytes(8), 1, 0, left_ms, payload, (), background), now, seconds)


def drain(backlog):
    order = []
    while taken := backlog.take(0)[0]:
        backlog.done()
        order += [each.device for each in taken]
    return order


def test_devices_take_turns_and_background_work_goes_last():
    backlog = Backlog(1)
    for each in [job("audit", background=True), *map(job, "aaaabbc")]:
        assert backlog.offer(each, 0) == []
    assert drain(backlog) == [*"abcabaa", "audit"]


def test_a_job_that_would_be_late_is_turned_away_at_once_and_only_for_the_flooder():
    backlog = Backlog(1)
    backlog.offer(job(seconds=0.1), 0)
    backlog.take(0)
    taken = [not backlog.offer(job("flood", left_ms=1000, seconds=0.1), 0) for _ in range(20)]
    assert taken == [True] * 4 + [False] * 16
    assert backlog.offer(job("quiet", left_ms=1000, seconds=0.1), 0) == []


def test_a_full_backlog_makes_room_at_the_flooders_expense():
    backlog = Backlog(1)
    assert sum(len(backlog.offer(job("flood"), 0)) for _ in range(MAX_JOBS + 7)) == 7
    assert [each.device for each in backlog.offer(job("quiet"), 0)] == ["flood"]
    assert len(backlog) == MAX_JOBS


def test_bytes_and_background_jobs_are_bounded():
    backlog, payload = Backlog(1), bytes(1 << 20)
    for number in range(200):
        backlog.offer(job(str(number), payload=payload), 0)
        backlog.offer(job(background=True), 0)
    assert len(backlog) == (MAX_BYTES >> 20) + MAX_BACKGROUND


def test_expired_jobs_are_passed_over():
    backlog, stale, fresh = Backlog(1), job(left_ms=100), job()
    backlog.offer(stale, 0)
    backlog.offer(fresh, 0)
    assert backlog.take(0.2) == ([fresh], [stale])


def test_jobs_are_grouped_only_when_that_starves_no_thread_and_risks_no_deadline():
    def group(threads, *jobs):
        backlog = Backlog(threads)
        for each in jobs:
            backlog.offer(each, 0)
        return len(backlog.take(0)[0])

    assert group(1, *[job() for _ in range(30)]) == MAX_GROUP
    assert group(4, *[job() for _ in range(4)]) == 1
    assert group(2, *[job() for _ in range(6)]) == 3
    assert group(1, job(left_ms=5), job()) == group(1, job(), job(left_ms=5)) == 1
    assert group(1, job(seconds=0.05), job()) == group(1, job(), job(background=True)) == 1


def test_a_stuck_worker_says_busy():
    backlog = Backlog(1)
    backlog.offer(job(), 0)
    backlog.take(0)
    assert not backlog.offer(job(now=0.1, left_ms=1000), 0)
    assert backlog.offer(job(now=0.6, left_ms=1000), 0)


def test_an_idle_worker_retests_an_old_estimate():
    backlog = Backlog(1)
    assert backlog.offer(job(now=10, left_ms=100, seconds=5), estimated_at=9.9)
    assert not backlog.offer(job(now=12, left_ms=100, seconds=5), estimated_at=9.9)
    assert backlog.take(12)[0]


@given(st.lists(st.tuples(st.sampled_from("abcd "), st.integers(0, 300), st.booleans()), min_size=20, max_size=200))
def test_each_job_leaves_exactly_once_and_none_runs_late(steps):
    backlog, offered, left = Backlog(2), [], []
    for tick, (device, left_ms, background) in enumerate([*steps, *[(" ", 0, False)] * len(steps)]):
        now = tick / 100
        if device != " ":
            offered.append(job(device, now, left_ms, 0.004, background))
            left += backlog.offer(offered[-1], now)
            continue
        taken, late = backlog.take(now)
        left += late
        if taken:
            assert now + sum(each.seconds for each in taken) < min(each.deadline for each in taken)
            left += taken
            backlog.done()
    assert Counter(left) == Counter(offered)
    assert (len(backlog), backlog.wait(9)) == (0, 0)
