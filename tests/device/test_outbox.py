"""Publishing and spooling, with the broker's acknowledgements under the test's control."""

import json
import tempfile
from concurrent.futures import Future
from pathlib import Path

from hypothesis import given
from hypothesis import strategies as st

from cascade_broker.config import Config
from cascade_broker.reports import Result
from cascade_device.budget import DataBudget
from cascade_device.ledger import Ledger
from cascade_device.outbox import Outbox
from cascade_device.spool import FILE, Message, Spool
from cascade_device.state import State


def result(seq, label="cat"):
    return Result("cam", "boot", seq, 100.0 + seq, None, label, 0, 0.9, ((label, 0.9),), "local", None, 0, 1.0, "b")


class Post:
    def __init__(self, folder=None, limit=1 << 20):
        self.state, self.under_way, self.arrived = State(folder), [], []
        self.spool = Spool(self.state, limit)
        self.outbox = Outbox(self.deliver, self.spool, DataBudget(Ledger()))

    def deliver(self, _leaf, payload):
        self.under_way.append((receipt := Future(), json.loads(payload)))
        return receipt

    def acknowledge(self, arrives=True):
        while self.under_way:
            receipt, message = self.under_way.pop(0)
            self.arrived += [message] * arrives
            receipt.set_result(arrives)

    def drain(self, now):
        while self.outbox.busy or len(self.spool):
            self.acknowledge()
            self.outbox.move(now, online=True)


@given(st.lists(st.sampled_from(["frame"] * 4 + ["acknowledge", "wait", "cut", "mend", "reboot"]), max_size=80))
def test_each_result_arrives_or_is_counted_as_overflowed(events):
    with tempfile.TemporaryDirectory() as folder:
        post, arrived, online, now, frames = Post(Path(folder), 1000), [], True, 0, 0
        for event in events:
            if event == "frame":
                post.outbox.add(result(frames), Config(), now, online=online)
                frames += 1
            elif event == "acknowledge":
                post.acknowledge()
            elif event in ("cut", "reboot"):
                post.acknowledge(arrives=False)
            online = {"cut": False, "mend": True}.get(event, online)
            now += 2 * (event == "wait")
            post.outbox.move(now, online=online and event != "reboot")
            post.spool.flush(now)
            if event == "reboot":
                post.outbox.abandon()
                post.spool.flush(now, closing=True)
                post.state.close()
                arrived += post.arrived
                post = Post(Path(folder), 1000)
        post.drain(now)
        post.state.close()
    numbers = [message["seq"] for message in arrived + post.arrived]
    assert len(set(numbers)) == len(numbers) == frames - post.spool.overflowed


def test_on_change_publishes_each_new_label():
    post = Post()
    for seq, label in enumerate(["cat", "cat", "dog", "dog", "cat"]):
        post.outbox.add(result(seq, label), Config(publish="change"), 0, online=True)
    post.drain(0)
    assert [message["seq"] for message in post.arrived] == [0, 2, 4]


def test_summaries_count_every_frame_once():
    post = Post()
    for seq in range(25):
        post.outbox.summarise(seq, 10, online=True)
        post.outbox.add(result(seq, "cat" if seq % 5 else "dog"), Config(publish="summary"), seq, online=True)
        post.drain(seq)
    post.outbox.abandon()
    post.drain(25)
    assert [(s["seq"], s["frames"], s["labels"]["dog"]) for s in post.arrived] == [(0, 10, 2), (10, 10, 2), (20, 5, 1)]


def test_a_journal_torn_anywhere_keeps_its_whole_lines_and_counts_the_torn_one(tmp_path):
    spool = Spool(state := State(tmp_path), 1000)
    for number in range(3):
        spool.put(Message("result", b'{"seq":%d}' % number, 1))
        spool.flush(0)
    journal = (tmp_path / FILE).read_bytes()
    for length in range(journal.index(b"\n") + 1, len(journal) + 1):
        (tmp_path / FILE).write_bytes(torn := journal[:length])
        again = Spool(state, 1000)
        assert (list(again), again.overflowed) == (list(spool)[: torn.count(b"\n") - 1], not torn.endswith(b"\n"))
