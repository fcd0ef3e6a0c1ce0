"""Video files, USB cameras and network streams, through FFmpeg's libraries."""

import sys
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import av
import numpy as np
from av.container import InputContainer
from numpy.typing import NDArray

from cascade_core.errors import CascadeError, InputError
from cascade_device.sources.camera import STALL_SECONDS, Pictures
from cascade_device.sources.source import Frame
from cascade_device.sources.stored import Frames

# A read that takes this many seconds had to wait for the camera, so nothing is queued behind it.
_WAITED = 0.002
_MAX_BACKLOG_SECONDS = 2.0


def video_file(path: Path, fps: float | None) -> Frames:
    """Every frame, or `fps` of them for each second of the video."""
    shown = 0
    try:
        with av.open(str(path.resolve())) as container:
            start = None
            for frame in container.decode(video=0) if container.streams.video else ():
                if fps and frame.time is not None:
                    start = frame.time if start is None else start
                    if (frame.time - start) * fps < shown - 1e-3:
                        continue
                yield Frame(f"{path.name}@{shown if frame.time is None else round(frame.time, 3)}", _upright_rgb(frame))
                shown += 1
    except av.FFmpegError as error:
        raise InputError(f"cannot play {path}: {error.strerror}; check that it is a whole video file") from None
    if not shown:
        raise InputError(f"{path} holds no video frames; check that it is the right file")


def usb_camera(device: str) -> Pictures:
    """`device` is a number, or on Linux a path."""
    if sys.platform == "darwin":
        return _stream(device, "avfoundation", {"framerate": "30"})
    # Without a size, the driver keeps whichever one the last program chose. It picks the nearest that it has.
    return _stream(f"/dev/video{device}" if device.isdigit() else device, "v4l2", {"video_size": "640x480"})


def network_camera(url: str) -> Pictures:
    # Over UDP, a lost packet smears the picture until the next key frame, and the model would classify the smear.
    return _stream(url, None, {"rtsp_transport": "tcp", "analyzeduration": "500000"})


def _stream(address: str, driver: str | None, options: dict[str, str]) -> Pictures:
    try:
        with av.open(address, "r", format=driver, options=options, timeout=STALL_SECONDS) as container:
            if not container.streams.video:
                raise CascadeError("it has no video track")
            for frame in _decode_without_backlog(container):
                yield partial(_upright_rgb, frame)
    except av.ExitError:
        raise CascadeError("it stalled") from None
    except av.FFmpegError as error:
        # The whole error quotes the address, password included.
        raise CascadeError(error.strerror) from None


def _decode_without_backlog(container: InputContainer) -> Iterator[av.VideoFrame]:
    """A device that decodes slower than the camera sends skips ahead to the present, and the next key frame."""
    asked = caught_up = time.monotonic()
    skipping = False
    for packet in container.demux(container.streams.video[0]):
        now = time.monotonic()
        if now - asked > _WAITED:
            caught_up = now
        skipping = now - caught_up > _MAX_BACKLOG_SECONDS or (skipping and not packet.is_keyframe)
        if not skipping:
            try:
                yield from packet.decode()
            except av.InvalidDataError:
                skipping = True
        asked = time.monotonic()


def _upright_rgb(frame: av.VideoFrame) -> NDArray[Any]:
    return np.ascontiguousarray(np.rot90(frame.to_ndarray(format="rgb24"), round(frame.rotation / 90)))
