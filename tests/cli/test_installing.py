"""The distribution as users get it: installed outside the checkout, from a wheel or a git URL."""

import json
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from cascade_broker.messages import request_size

ROOT = Path(__file__).parents[2]
PACKAGES = ("core", "broker", "device", "worker", "models", "fleet", "cli")
pytestmark = pytest.mark.timeout(600)


def run(*words, cwd=None):
    done = subprocess.run(list(map(str, words)), cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def pip(*words, into=None):
    return run(sys.executable, "-m", "pip", *(["--python", into / "bin/python"] if into else []), *words, "--quiet")


def packages_of(environment):
    return next(environment.glob("lib/*/site-packages"))


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    root = tmp_path_factory.mktemp("repository")
    for name in PACKAGES:
        shutil.copytree(ROOT / name, root / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, root)
    run("git", "init", root)
    run("git", "add", ".", cwd=root)
    run("git", "-c", "user.name=test", "-c", "user.email=test@example.org", "commit", "-m", "Copy", cwd=root)
    return root


@pytest.fixture(scope="module")
def base(repository, tmp_path_factory):
    """An environment with the wheel and no extras."""
    root = tmp_path_factory.mktemp("base")
    pip("wheel", repository, "--no-deps", "--wheel-dir", root)
    venv.create(root, symlinks=True)
    pip("install", *root.glob("*.whl"), "--no-compile", "-c", ROOT / "constraints.txt", into=root)
    return root


def test_the_base_install_has_no_tensorflow_and_runs_a_device_and_a_worker(base, broker, tmp_path):
    assets, cascade = packages_of(base) / "cascade_cli/demo/assets", base / "bin/cascade"
    assert not list(packages_of(base).glob("tensorflow*")) and sum(f.stat().st_size for f in assets.iterdir()) < 5e6
    bundle, frames = assets / "fashion.cascade", assets / "fashion-stream.npz"
    words = [cascade, "worker", bundle, "--broker", broker.url]
    with subprocess.Popen(words, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as worker:
        try:
            assert any("is ready" in line for line in worker.stderr)
            options = ["--broker", broker.url, "--id", "a", "--state-dir", tmp_path, "--timeout-ms", 20_000]
            lines = run(cascade, "device", bundle, "--source", frames, *options, cwd=tmp_path).splitlines()
        finally:
            worker.terminate()
    results = list(map(json.loads, lines))
    assert len(results) == 2000 and {result["source"] for result in results} == {"local", "remote"}
    predicted = json.loads(run(cascade, "evaluate", bundle, "--data", frames, "--json", cwd=tmp_path))
    assert predicted["local_share"] == sum(result["source"] == "local" for result in results) / 2000
    coded = predicted["bytes_per_frame"] - request_size(0) * predicted["requests_per_frame"]
    assert coded == pytest.approx(sum(result.get("sent_bytes", 0) for result in results) / 2000)

    words = [cascade, "build", "model.tflite", "--data", frames, "-o", "a.cascade"]
    refused = subprocess.run(words, cwd=tmp_path, capture_output=True, text=True)
    assert refused.returncode == 1 and ".[models]" in refused.stderr


def test_a_git_url_installs_the_same_files_and_they_run_the_demo(base, repository, tmp_path):
    venv.create(tmp_path, symlinks=True)
    pip("install", f"git+{repository.as_uri()}", "--no-deps", "--no-compile", into=tmp_path)

    def contents(site):
        files = (path for name in PACKAGES for path in (site / f"cascade_{name}").rglob("*") if path.is_file())
        return {path.relative_to(site): path.read_bytes() for path in files if path.suffix != ".pyc"}

    assert contents(packages_of(tmp_path)) == contents(packages_of(base))
    # TensorFlow is borrowed from this environment. The checkout is not: .pth files there are not followed.
    (packages_of(tmp_path) / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    assert run(tmp_path / "bin/cascade", "demo", cwd=tmp_path).splitlines()[-1].startswith("That took")
