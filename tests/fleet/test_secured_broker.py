"""The generated files, on a real Mosquitto."""

import subprocess

import pytest

from cascade_broker.connection import Connection, Will
from cascade_broker.secured import certificates
from cascade_cli.main import main
from cascade_cli.processes import Command
from cascade_core.errors import CascadeError
from cascade_device import Device
from cascade_worker import Worker
from tests.support.brokers import Inbox, until
from tests.support.bundles import toy_images
from tests.support.fleets import login, new_fleet, serving

REPORTS = "result summary status ladder"


def under(parent, leaves):
    return {f"cascade/{parent}/{leaf}" for leaf in leaves.split()}


def of_both(leaves):
    return under("devices/a", leaves) | under("devices/b", leaves)


ALL_LEAVES = f"{REPORTS} claim probe reply config rollout"
REQUESTS = under("requests", "w1/a w1/b all/a")
CONFIGS = {"cascade/config", "cascade/groups/g/config"}
WORKERS = under("workers/w1", "status counters rollout")
ROLLOUTS = under("rollouts", "device/fleet device/chunks/0a worker/fleet history")
BRIDGE = {"cascade/home-assistant/a/state"}
DISCOVERY, BIRTH = {"homeassistant/sensor/a/label/config"}, {"homeassistant/status"}
# A role must not be able to act as a device of its own name.
AS_ROLES = {"cascade/requests/w1/viewer", "cascade/devices/viewer/status"}
TOPICS = of_both(ALL_LEAVES) | REQUESTS | CONFIGS | WORKERS | ROLLOUTS | BRIDGE | DISCOVERY | BIRTH | {"elsewhere"}

PUBLIC = CONFIGS | under("workers/w1", "status") | under("rollouts/device", "fleet chunks/0a")
VIEWED = PUBLIC | WORKERS | of_both(f"{REPORTS} config") | under("rollouts", "history")
READS = {
    "a": PUBLIC | under("devices/a", ALL_LEAVES),
    "worker": PUBLIC | WORKERS | REQUESTS | of_both("reply") | under("rollouts", "worker/fleet"),
    "viewer": VIEWED,
    "operator": VIEWED | ROLLOUTS | of_both("rollout") | BRIDGE | BIRTH,
    "home-assistant": BRIDGE | DISCOVERY | BIRTH,
}
WRITES = {
    "a": under("devices/a", f"{REPORTS} claim probe") | under("requests", "w1/a all/a"),
    "worker": WORKERS | REQUESTS | of_both("reply"),
    "viewer": set(),
    "operator": CONFIGS | ROLLOUTS | of_both("config rollout status ladder") | BRIDGE | DISCOVERY,
    "home-assistant": BRIDGE | BIRTH,
}


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    """With the devices a and b, and a witness that the test adds to the ACL and that may do anything."""
    fleet = new_fleet(tmp_path_factory.mktemp("a fleet"), "a", "b", "witness")
    with open(fleet.path / "acl", "a") as acl:
        acl.write("\nuser witness\ntopic readwrite #\n")
    with serving(fleet):
        yield fleet


def arrivals(sender, receiver, topics, topic_filter="#"):
    inbox = Inbox(receiver, topic_filter)
    # The broker acknowledges a message that it drops, too, and in order.
    assert all(future.result(20) for future in [sender.deliver(topic, b"mark") for topic in topics])
    for _ in range(2):
        assert receiver.deliver("nowhere", b"").result(20)
    return {topic for topic, payload in inbox.messages if payload == b"mark"}


def refusal(settings):
    with Connection(settings) as connection, pytest.raises(CascadeError) as caught:
        connection.require(20)
    return str(caught.value)


@pytest.mark.parametrize("user", READS)
def test_a_login_reads_exactly_its_topics(fleet, connect, user):
    assert arrivals(connect(login(fleet, "witness")), connect(login(fleet, user)), TOPICS) == READS[user]


@pytest.mark.parametrize("user", WRITES)
def test_a_login_writes_exactly_its_topics(fleet, connect, user):
    topics = TOPICS | AS_ROLES if user == "viewer" else TOPICS
    assert arrivals(connect(login(fleet, user)), connect(login(fleet, "witness")), topics) == WRITES[user]


@pytest.mark.parametrize("topic_filter", ["cascade/devices/b/reply", "cascade/devices/+/result", "$share/pool/#"])
def test_no_form_of_subscription_shows_a_device_anothers_messages(fleet, connect, topic_filter):
    topics = under("devices/b", ALL_LEAVES) | {"cascade/requests/w1/b"}
    assert not arrivals(connect(login(fleet, "witness")), connect(login(fleet, "a")), topics, topic_filter)


def test_a_will_gives_a_device_no_more_rights(fleet, connect):
    inbox = Inbox(connect(login(fleet, "witness")), "cascade/devices/+/summary")
    for name in ("b", "a"):
        with Connection(login(fleet, "a"), will=Will(f"cascade/devices/{name}/summary", b"will")) as connection:
            connection.require(20)
            connection.pause()
            until(lambda: not connection.connected)
    until(lambda: inbox.messages)
    assert inbox.messages == [("cascade/devices/a/summary", b"will")]


def test_a_device_that_takes_anothers_name_does_not_evict_it(fleet, connect):
    rightful = connect(login(fleet, "b"), client_id="device-b")
    connect(login(fleet, "a"), client_id="device-b")
    assert rightful.deliver("cascade/devices/b/probe", b"").result(20)
    assert rightful.connects == 1


@pytest.mark.parametrize(
    "changes", [{"username": None, "password": None}, {"password": None}, {"password": "wrong"}, {"username": "b"}]
)
def test_anonymous_and_wrong_logins_are_refused(fleet, changes):
    assert "refused the login" in refusal(login(fleet, "a", **changes))


def test_the_broker_speaks_only_tls_and_only_its_own_authority_vouches_for_it(fleet):
    assert "mqtts://" in refusal(login(fleet, "a", broker=f"mqtt://127.0.0.1:{fleet.site().port}", ca=None))
    other = certificates.authority_certificate(certificates.new_key()).decode()
    assert "cannot trust" in refusal(login(fleet, "a", ca=other))


def test_mosquittos_own_client_logs_in_with_the_files(fleet):
    address = login(fleet, "a").addresses[0]
    words = f"-h 127.0.0.1 -p {address.port} -u a -P {address.password} -q 1 -t cascade/devices/a/probe -m x"
    subprocess.run(["mosquitto_pub", "--cafile", fleet.path / "ca.crt", *words.split()], check=True, timeout=20)


def test_revoking_cuts_off_a_connected_device_and_no_other(fleet, connect):
    assert main(["fleet", "add", "lost", "--dir", str(fleet.path)]) == 0
    settings = login(fleet, "lost")
    lost, other = connect(settings), connect(login(fleet, "b"))
    assert main(["fleet", "revoke", "lost", "--dir", str(fleet.path)]) == 0
    until(lambda: not lost.connected)
    assert "refused the login" in refusal(settings)
    assert other.deliver("cascade/devices/b/probe", b"").result(20)
    assert other.connects == 1

    assert main(["fleet", "add", "lost", "--dir", str(fleet.path)]) == 0
    connect(login(fleet, "lost"))
    assert "refused the login" in refusal(settings)


def test_a_revoked_device_leaves_the_fleets_status(fleet, connect, bundle_path):
    assert main(["fleet", "add", "stolen", "--dir", str(fleet.path)]) == 0
    inbox = Inbox(connect(login(fleet, "viewer")), "cascade/devices/stolen/status")
    with Device(bundle_path, login(fleet, "stolen"), state_dir=False):
        until(lambda: inbox.messages)
        assert main(["fleet", "revoke", "stolen", "--dir", str(fleet.path)]) == 0
        until(lambda: inbox.payloads[-1] == b"")


def test_device_worker_and_operator_work_together_under_the_acl(fleet, bundle_path):
    with Worker(bundle_path, login(fleet, "worker")), Device(bundle_path, login(fleet, "a"), state_dir=False) as device:
        assert device.wait_for_worker(20)
        assert device.classify(toy_images(1)[0], threshold=1, timeout=20).source == "remote"
        with Command("config", "set", "timeout_ms=777", "--device", "a", "--config", fleet.credential("operator")) as c:
            assert c.wait() == 0, c.log
        with Command("status", "--json", "--config", fleet.credential("viewer")) as status:
            assert status.wait() == 0, status.log
        assert "777" in "".join(status.lines)


def test_retained_config_outlives_the_broker(tmp_path, connect):
    fleet = new_fleet(tmp_path, "a")
    with serving(fleet):
        assert connect(login(fleet, "operator")).deliver("cascade/config", b"{}", retain=True).result(20)
    with serving(fleet):
        inbox = Inbox(connect(login(fleet, "a")), "cascade/config")
        assert until(lambda: inbox.payloads) == [b"{}"]


def test_a_broker_of_ones_own_takes_client_certificates(tmp_path, connect):
    def openssl(words):
        subprocess.run(["openssl", *words.split()], cwd=tmp_path, check=True, capture_output=True)

    fleet = new_fleet(tmp_path / "fleet", "a")
    new_key = "req -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"
    openssl(f"{new_key} -x509 -subj /CN=a -keyout a.key -out a.crt")
    config = fleet.path / "mosquitto.conf"
    own = f"cafile {tmp_path}/a.crt\nrequire_certificate true\nuse_identity_as_username true\ninclude_dir"
    config.write_text(config.read_text().replace("include_dir", own))
    with serving(fleet):
        settings = login(fleet, "a", username=None, password=None, cert=tmp_path / "a.crt", key=tmp_path / "a.key")
        connection = connect(settings)
        assert arrivals(connection, connection, of_both("probe")) == {"cascade/devices/a/probe"}
        assert refusal(login(fleet, "a"))
