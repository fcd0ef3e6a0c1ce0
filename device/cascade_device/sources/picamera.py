"""The Raspberry Pi's ribbon cameras."""

from contextlib import closing

from cascade_core.errors import CascadeError
from cascade_device.sources.camera import STALL_SECONDS, Pictures


def pi_camera(number: int) -> Pictures:
    try:
        # Imported at each attempt, so that a running device picks the library up once it is installed.
        from picamera2 import Picamera2
    except ImportError:
        raise CascadeError("picamera2 is missing; run `sudo apt install python3-picamera2`") from None
    if number >= len(Picamera2.global_camera_info()):
        raise CascadeError("it is not connected; check the ribbon with `rpicam-hello --list-cameras`")
    with closing(Picamera2(number)) as camera:
        # libcamera names formats from the last byte to the first: "BGR888" gives arrays in the order R, G, B.
        camera.configure(camera.create_video_configuration(main={"size": (640, 480), "format": "BGR888"}))
        camera.start()
        try:
            while True:
                yield camera.wait(camera.capture_array(wait=False), timeout=STALL_SECONDS).view
        except TimeoutError:
            # Closing would wait behind the capture that never ends.
            camera.cancel_all_and_flush()
            raise CascadeError("it stalled") from None
