"""Installs devices offline in clean Debian roots, and compares their answers with this machine's.

Needs root, mmdebstrap, mosquitto, and qemu-user-static registered with binfmt_misc. ARM is emulated.
"""

import argparse
import json
import shutil
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

import av
import numpy as np

from benchmarks.harness import RESULTS, results_of, save
from cascade_cli.processes import Command
from cascade_core.bundle import Bundle
from cascade_core.runner import Runner
from cascade_core.samples import list_images, prepare
from cascade_fleet.provision.credential import read_credential
from cascade_fleet.provision.folder import FleetFolder
from tests.support.cards import new_card
from tests.support.fleets import new_fleet, serving

SAVED = RESULTS / "installer.json"
# Every frame goes to the worker, and an emulator gets the time that it needs.
ASK_ALWAYS = ("--threshold", "1", "--timeout-ms", "30000")
# cloud-init reads the card as on Raspberry Pi OS, and leaves out the modules that would touch disks or networks.
CLOUD_CONFIG = {
    "datasource_list": ["NoCloud"],
    "datasource": {"NoCloud": {"seedfrom": "file:///boot/firmware/"}},
    "network": {"config": "disabled"},
    "cloud_init_modules": [],
    "cloud_config_modules": ["runcmd"],
    "cloud_final_modules": ["scripts_user"],
}


@dataclass(frozen=True)
class Case:
    suite: str
    architecture: str
    way: str

    @property
    def name(self) -> str:
        return f"{self.suite}-{self.architecture}"


CASES = [
    Case("bookworm", "amd64", "archive"),
    Case("bookworm", "arm64", "firstrun"),
    Case("bookworm", "armhf", "firstrun"),
    Case("trixie", "arm64", "cloud-init"),
]


def run(*words: object) -> str:
    done = subprocess.run([*map(str, words)], capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{words} failed:\n{done.stdout}{done.stderr}")
    return done.stdout


def inside(root: Path, script: str, network: bool = False) -> str:
    """Run a shell script in the root, by default with no network interface at all."""
    isolated = ["unshare", "--mount", "--uts", "--pid", "--fork", *([] if network else ["--net"])]
    mounts = 'mount -t proc proc "$0/proc" && mount --rbind /dev "$0/dev"'
    enter = 'exec chroot "$0" /usr/bin/env -i PATH=/usr/local/bin:/usr/sbin:/usr/bin sh -ec "$1"'
    return run(*isolated, "sh", "-c", f"{mounts} && {enter}", root, script)


def clean_root(case: Case, args: argparse.Namespace, copy: Path) -> Path:
    original = args.roots / case.name
    if not original.exists():
        packages = "python3,systemd,passwd" + (",cloud-init" if case.way == "cloud-init" else "")
        options = ["--variant=apt", f"--arch={case.architecture}", f"--include={packages}", "--skip=check/qemu"]
        run("mmdebstrap", *options, case.suite, original, args.mirror)
    run("cp", "-a", original, copy)
    return copy


def install(case: Case, root: Path, fleet: FleetFolder, args: argparse.Namespace) -> dict[str, object]:
    card, archive = root / "boot/firmware", root / "root/device.tar.gz"
    if case.way == "archive":
        where = ["--output", archive, "--target", case.architecture]
    else:
        where = ["--boot", new_card(card, case.way, 32 if case.architecture == "armhf" else 64)]
    words = ["--id", case.name, "--dir", fleet.path, "--source", "usb:0", "--debian-mirror", args.mirror]
    with Command("flash", args.bundle, *words, *where) as flash:
        assert flash.wait(900) == 0, flash.log
    facts: dict[str, object] = {"flashed": flash.lines[0]}

    if case.way == "archive":
        log = inside(root, "cd /root; tar xf device.tar.gz; sh cascade-installer/install.sh")
    else:
        if case.way == "firstrun":
            inside(root, "sh /boot/firmware/firstrun.sh")
        else:
            (card / "meta-data").write_text("instance-id: card\n")
            (root / "etc/cloud/cloud.cfg.d/99-card.cfg").write_text(json.dumps(CLOUD_CONFIG))
            stages = ["init --local", "init", "modules --mode config", "modules --mode final"]
            inside(root, "; ".join(f"cloud-init {stage}" for stage in stages))
            facts["cloud_init_schema"] = inside(root, "cloud-init schema -c /boot/firmware/user-data").strip()
        log = (card / "cascade-install.log").read_text()
        assert (root / "etc/hostname").read_text() == "gate\n", "the Imager's own step did not run"
        password = read_credential(fleet.credential(case.name))["password"].encode()
        assert not any(password in path.read_bytes() for path in card.rglob("*") if path.is_file())
    assert "Installed." in log, log
    assert inside(root, "stat -c '%U %a' /etc/cascade/device.yaml").split() == ["cascade", "600"]
    assert inside(root, "systemctl is-enabled cascade-device; systemd-analyze verify cascade-device.service 2>&1") == (
        "enabled\n"
    )
    [runtime] = (root / "opt/cascade/wheels").glob("*lite*.dist-info")
    return facts | {"runtime": runtime.stem, "systemd_analyze_verify": "passed"}


def write_clip(path: Path) -> None:
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", 1, width=64, height=64)
        container.mux(stream.encode(av.VideoFrame.from_ndarray(np.zeros((64, 64, 3), np.uint8), "rgb24")))
        container.mux(stream.encode())


def uncut_answers(bundle: Bundle, paths: list[Path]) -> list[int]:
    runners = [Runner(bundle, tier) for tier in range(bundle.tiers)]
    answers = []
    for path in paths:
        tensor = prepare(path, bundle.manifest.input)
        for runner in runners:
            guesses, tensor = runner.trace(tensor)
        answers.append(guesses[-1].index)
    return answers


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundle", type=Path)
    parser.add_argument("photos", type=Path, help="a folder of images that the bundle was not built on")
    parser.add_argument("--roots", type=Path, required=True, help="where the clean roots are made and kept")
    parser.add_argument("--frames", type=int, default=20)
    parser.add_argument("--mirror", default="http://deb.debian.org/debian")
    parser.add_argument("--only", choices=[case.name for case in CASES], help="run one case; the others' results stay")
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as scratch:
        frames = Path(scratch, "frames")
        frames.mkdir()
        photos = list_images(args.photos)
        for number, path in enumerate(photos[:: max(1, len(photos) // args.frames)][: args.frames]):
            shutil.copy(path, frames / f"{number:04}{path.suffix}")
        write_clip(frames / "clip.mp4")
        uncut = uncut_answers(Bundle.open(args.bundle), list_images(frames))

        fleet = new_fleet(Path(scratch, "fleet"), "here")
        with serving(fleet), Command("worker", args.bundle, "--config", fleet.credential("worker")) as worker:
            worker.wait_for("is ready")
            words = ["--config", fleet.credential("here"), "--state-dir", Path(scratch, "state"), *ASK_ALWAYS]
            with Command("device", args.bundle, "--source", frames, *words) as device:
                here = results_of(device)
            for case in (case for case in CASES if args.only in (None, case.name)):
                root = clean_root(case, args, Path(scratch, case.name))
                facts = install(case, root, fleet, args)
                shutil.copytree(frames, root / "srv/frames")
                inside(root, "cascade doctor --source /srv/frames/clip.mp4 --wait 60", network=True)
                command = (
                    f"cascade device --config /etc/cascade/device.yaml --source /srv/frames {' '.join(ASK_ALWAYS)}"
                )
                as_service = f"install -d -o cascade /var/lib/cascade; chroot --userspec=cascade: / {command}"
                there = [json.loads(line) for line in inside(root, as_service, network=True).splitlines()]
                facts |= {
                    "bundle": args.bundle.name,
                    "frames": len(uncut),
                    "way": case.way,
                    "doctor": "passed",
                    "answered_by_worker": sum(result["source"] == "remote" for result in there),
                    "same_as_x86_device": sum(a["index"] == b["index"] for a, b in zip(there, here, strict=True)),
                    "same_as_uncut_model": sum(a["index"] == b for a, b in zip(there, uncut, strict=True)),
                }
                earlier = json.loads(SAVED.read_text())["roots"] if SAVED.exists() else {}
                save(SAVED.stem, {"roots": earlier | {case.name: facts}})
                shutil.rmtree(root)


if __name__ == "__main__":
    main()
