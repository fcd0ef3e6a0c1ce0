import os
import socket
import sys
import threading
import time
from types import SimpleNamespace

import av
import numpy as np
import pytest
from PIL import Image

from cascade_core.errors import CascadeError, InputError
from cascade_device.sources import Frame, Source, open_source, video
from cascade_device.sources import source as pacing
from cascade_device.sources.camera import Camera
from cascade_device.sources.watchdog import Watchdog
from tests.support.brokers import until
from tests.support.rtsp import RtspCamera

RED, BLUE = (220, 20, 20), (20, 20, 220)


def take(frames, wanted=lambda frame: frame is not None):
    """The first of the frames, or of the pauses between them, that is wanted."""
    deadline = time.monotonic() + 30
    for frame in frames:
        if wanted(frame):
            return frame
        assert time.monotonic() < deadline
    pytest.fail("the source ended")


def names(spec, **options):
    with open_source(spec, **options) as source:
        return [frame.name for frame in source if frame]


def is_colour(frame, colour):
    return frame is not None and np.allclose(frame.sample.mean((0, 1)), colour, atol=12)


def save(path, colour=RED):
    path.parent.mkdir(exist_ok=True)
    Image.new("RGB", (8, 8), colour).save(path, "PNG")


@pytest.fixture
def clip(tmp_path):
    """A fifth of a second at 100 frames a second."""
    with av.open(str(tmp_path / "clip.mp4"), "w") as container:
        stream = container.add_stream("libx264", 100, width=48, height=32)
        for _ in range(20):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.full((32, 48, 3), RED, np.uint8), "rgb24")))
        container.mux(stream.encode())
    return tmp_path / "clip.mp4"


def test_a_folder_gives_its_images_in_order_and_loops(tmp_path):
    for name in ("b.png", "a/c.PNG", "._b.png", "notes.txt"):
        save(tmp_path / name)
    assert names(tmp_path) == ["a/c.PNG", "b.png"]
    with open_source(tmp_path, loop=True) as source:
        assert [frame.name for frame, _ in zip(source, range(3), strict=False)] == ["a/c.PNG", "b.png", "a/c.PNG"]


def test_a_video_gives_rgb_frames_and_is_thinned_to_the_rate(clip):
    with open_source(clip) as source:
        frames = list(source)
    assert len(frames) == 20
    assert all(frame.sample.shape == (32, 48, 3) and is_colour(frame, RED) for frame in frames)
    assert names(clip, fps=20) == [f"clip.mp4@{at}" for at in (0.0, 0.05, 0.1, 0.15)]


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        ("{}/absent", "does not exist"),
        ("{}/empty", "holds no images"),
        ("{}/bad.mp4", "cannot play"),
        ("watch:{}/bad.mp4", "is a file"),
        ("ftp://u:hunter2@camera/x", "over ftp"),
    ],
)
def test_an_unusable_source_is_refused_at_once(tmp_path, spec, cause):
    (tmp_path / "empty").mkdir()
    (tmp_path / "bad.mp4").write_text("not a video")
    with pytest.raises(InputError, match=cause) as caught:
        open_source(spec.format(tmp_path))
    assert "hunter2" not in str(caught.value)


def test_the_rate_is_held_and_a_long_delay_brings_no_burst(monkeypatch):
    clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now)
    clock.sleep = lambda seconds: setattr(clock, "now", clock.now + seconds)
    monkeypatch.setattr(pacing, "time", clock)
    frames, times = iter(Source(iter([Frame("", np.zeros(1))] * 9), fps=1)), []
    for work in (0.25, 0.5, 5, 0, 0):
        take(frames)
        times.append(clock.now)
        clock.now += work
    assert times == [0, 1, 2, 7, 8]


def test_a_watched_folder_gives_new_images_once_and_reports_its_loss(tmp_path):
    folder = tmp_path / "in"
    save(folder / "old.png")
    with open_source(f"watch:{folder}") as source:
        frames = iter(source)
        (folder / "new.png").touch()
        save(folder / "first.png")
        assert take(frames).name == "first.png"
        save(folder / "new.png")
        assert take(frames).name == "new.png"
        folder.rename(tmp_path / "away")
        take(frames, lambda _: source.problem)


def test_a_watched_folder_with_a_rate_gives_the_newest_image(tmp_path):
    with open_source(f"watch:{tmp_path}", fps=10) as source:
        for age, name in enumerate("bca", 10):
            save(tmp_path / f"{name}.png")
            os.utime(tmp_path / f"{name}.png", (time.time() - age,) * 2)
        assert take(source).name == "b.png"


def test_rtsp_gives_the_newest_frame_however_long_the_reader_was_away():
    with RtspCamera(RED) as camera, open_source(camera.url, fps=100) as source:
        frames = iter(source)
        assert is_colour(take(frames), RED)
        sent = camera.sent
        until(lambda: camera.sent > sent + 20)
        camera.colour = BLUE
        until(lambda: camera.sent > sent + 45)
        frame = take(frames)
    assert is_colour(frame, BLUE)
    assert "hunter2" not in frame.name


def test_a_stalled_rtsp_camera_is_reported_and_reopened(monkeypatch, caplog):
    monkeypatch.setattr(video, "STALL_SECONDS", 2.0)
    with RtspCamera(RED) as camera, open_source(camera.url, fps=100) as source:
        frames = iter(source)
        take(frames)
        camera.colour = None
        take(frames, lambda _: source.problem)
        assert "stalled" in source.problem
        camera.colour = BLUE
        assert is_colour(take(frames), BLUE)
        assert (source.problem, camera.sessions > 1) == (None, True)
    assert "stalled" in caplog.text
    assert "hunter2" not in caplog.text


def test_an_absent_usb_camera_is_reported_and_no_error(tmp_path):
    with open_source(f"usb:{tmp_path}/video0") as source:
        assert "No such file" in until(lambda: source.problem)


def test_a_driver_that_never_returns_ends_the_process_for_its_supervisor():
    release = threading.Event()

    def read():
        release.wait()
        yield from ()

    try:
        with Source(Camera("usb:0", read, stall=0.01), 1) as source, pytest.raises(CascadeError, match="hangs"):
            take(source)
    finally:
        release.set()


def test_picamera_is_asked_for_rgb_and_reopened_after_a_stall(monkeypatch):
    """With a stand-in for picamera2, whose "BGR888" is the format with red first."""
    calls = []

    class Picamera2:
        global_camera_info = staticmethod(lambda: [{}])
        create_video_configuration = staticmethod(lambda main: main)

        def __init__(self, _number):
            pass

        def __getattr__(self, name):
            return lambda **_: calls.append(name)

        def configure(self, main):
            self.colour = RED if main["format"] == "BGR888" else RED[::-1]

        def wait(self, _job, timeout):
            if "close" not in calls:
                raise TimeoutError
            time.sleep(0.01)
            return np.full((4, 4, 3), self.colour, np.uint8)

    monkeypatch.setitem(sys.modules, "picamera2", SimpleNamespace(Picamera2=Picamera2))
    with open_source("picamera") as source:
        assert is_colour(take(source), RED)
    assert calls[:5] == ["start", "capture_array", "cancel_all_and_flush", "close", "start"]


def test_the_watchdog_notifies_systemd_and_touches_its_file(tmp_path, monkeypatch):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(str(tmp_path / "s"))
        systemd.settimeout(20)
        monkeypatch.setenv("NOTIFY_SOCKET", str(tmp_path / "s"))
        monkeypatch.setenv("WATCHDOG_FILE", str(tmp_path / "alive"))
        Watchdog().alive()
        assert systemd.recv(100).split() == [b"READY=1", b"WATCHDOG=1"]
    assert (tmp_path / "alive").exists()
