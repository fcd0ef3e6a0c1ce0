"""docker-compose.yml, as it ships. Run with `pytest -m containers`, or `.ci/containers` where there is no engine."""

import json
import os
import subprocess
from pathlib import Path
from urllib.request import urlopen

import numpy as np
import pytest

from cascade_broker.local import free_port
from cascade_cli.processes import Command
from tests.support.brokers import until
from tests.support.bundles import toy_images

pytestmark = [pytest.mark.containers, pytest.mark.timeout(900)]
ROOT = Path(__file__).parents[2]
SERVICES = ["broker", "worker", "device", "dashboard"]


@pytest.fixture(scope="module")
def stack(request, bundle_path):
    if "containers" not in request.config.option.markexpr:
        pytest.skip("builds images for minutes; run `pytest -m containers`")
    from testcontainers.compose import DockerCompose

    with pytest.MonkeyPatch.context() as patch:
        # Its volumes are deleted afterwards, so it must never share the name of a real fleet's stack.
        patch.setenv("COMPOSE_PROJECT_NAME", "cascade-test")
        patch.setenv("FLEET_HOST", "localhost")
        patch.setenv("FLEET_BIND", "127.0.0.1")
        patch.setenv("FLEET_PORT", str(free_port()))
        patch.setenv("BUNDLE", str(bundle_path))
        running = DockerCompose(ROOT, build="IMAGES_BUILT" not in os.environ, services=SERVICES)
        try:
            running.start()
            yield running
        finally:
            print(compose("--profile", "monitoring", "logs", "--tail", "20"))
            compose("--profile", "monitoring", "down", "--volumes", "--timeout", "2")


def compose(*words, stdin=""):
    command = ["docker", "compose", *map(str, words)]
    done = subprocess.run(command, cwd=ROOT, input=stdin, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def inside(stack, service, *words):
    return stack.exec_in_container(list(words), service)[0]


def status(stack):
    return json.loads(inside(stack, "broker", "cascade", "status", "--json"))


def demo_results():
    lines = compose("logs", "--no-log-prefix", "device").splitlines()
    return [json.loads(line) for line in lines if line.startswith("{")]


def test_every_service_is_healthy_and_the_demo_gets_answers_from_a_worker(stack):
    assert {each.Service: each.Health for each in stack.get_containers()} == dict.fromkeys(SERVICES, "healthy")
    until(lambda: {"local", "remote"} <= {result["source"] for result in demo_results()}, 90)


@pytest.mark.parametrize("service", SERVICES)
def test_images_have_no_root_and_no_tensorflow(stack, service):
    code = "import importlib.util as u, os; print(os.getuid(), u.find_spec('tensorflow'), bool(u.find_spec('numpy')))"
    assert inside(stack, service, "python", "-c", code).split() == ["10001", "None", "True"]


@pytest.mark.parametrize(("service", "user"), [("worker", "worker"), ("device", "demo"), ("dashboard", "viewer")])
def test_a_service_sees_its_own_login_alone(stack, service, user):
    found = inside(stack, service, "grep", "-rE", "^username|PRIVATE KEY", "/login", "/logins", "/fleet")
    assert found.splitlines() == [f"/login/login.yaml:username: {user}"]


def test_scaling_adds_workers(stack):
    compose("up", "--wait", "--no-deps", "--scale", "worker=2", "worker")
    assert len(status(stack)["workers"]) == 2
    compose("up", "--wait", "--no-deps", "--scale", "worker=1", "worker")
    until(lambda: len(status(stack)["workers"]) == 1)


def test_a_device_outside_is_served_the_users_bundle_until_it_is_revoked(stack, bundle_path, tmp_path):
    np.savez(tmp_path / "frames.npz", x=toy_images(8))
    compose("exec", "-T", "broker", "cascade", "fleet", "add", "-", stdin="id,group\ncam-1,gates\n")
    compose("cp", "broker:/fleet/devices", tmp_path)
    words = ["--config", tmp_path / "devices/cam-1.yaml", "--state-dir", tmp_path / "state", "--threshold", 1]
    with Command("device", bundle_path, "--source", tmp_path / "frames.npz", "--fps", 5, "--loop", *words) as device:
        device.wait_for('"remote"')
        inside(stack, "broker", "cascade", "fleet", "revoke", "cam-1")
        device.wait_for("refused the login")


def test_the_dashboard_reports_the_demo_device(stack):
    with urlopen("http://127.0.0.1:8470/metrics", timeout=20) as page:
        assert '"demo"' in page.read().decode()


def test_a_new_broker_container_keeps_credentials_and_config(stack):
    inside(stack, "broker", "cascade", "config", "set", "timeout_ms=777")
    before = inside(stack, "broker", "cat", "/fleet/passwords", "/fleet/ca.crt")
    compose("up", "--wait", "--no-deps", "--force-recreate", "broker")
    assert inside(stack, "broker", "cat", "/fleet/passwords", "/fleet/ca.crt") == before
    assert "777" in inside(stack, "broker", "cascade", "config", "get")
    seen = len(demo_results())
    until(lambda: any(result["source"] == "remote" for result in demo_results()[seen:]), 90)
