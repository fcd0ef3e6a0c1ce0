"""A network camera on loopback: H.264 over RTSP, interleaved on TCP."""

import contextlib
import re
import socketserver
import struct
import threading
import time
from fractions import Fraction

import av
import numpy as np

_SDP = "v=0\r\ns=camera\r\nt=0 0\r\nm=video 0 RTP/AVP 96\r\na=rtpmap:96 H264/90000\r\na=control:track\r\n"
_FPS = 25


class _Session(socketserver.StreamRequestHandler):
    def handle(self):
        self.server.sessions += 1
        with contextlib.suppress(OSError):
            while request := "".join(iter(lambda: self.rfile.readline().decode().strip("\r\n"), "")):
                body = _SDP if request.startswith("DESCRIBE") else ""
                self.wfile.write(
                    f"RTSP/1.0 200 OK\r\nCSeq: {re.search('CSeq: ([0-9]+)', request)[1]}\r\nSession: 1\r\n"
                    f"Transport: RTP/AVP/TCP;interleaved=0-1\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()
                )
                if request.startswith("PLAY"):
                    self._play()

    def _play(self):
        encoder = av.CodecContext.create("libx264", "w")
        encoder.width, encoder.height, encoder.pix_fmt, encoder.gop_size = 32, 32, "yuv420p", 5
        encoder.time_base, encoder.options = Fraction(1, _FPS), {"tune": "zerolatency"}
        sequence = 0
        for number in range(60 * _FPS):
            time.sleep(1 / _FPS)
            if self.server.colour is None:
                continue
            frame = av.VideoFrame.from_ndarray(np.full((32, 32, 3), self.server.colour, np.uint8), "rgb24")
            frame.pts = number
            for packet in encoder.encode(frame):
                for unit in re.split(b"\0?\0\0\1", bytes(packet))[1:]:
                    sequence += 1
                    rtp = struct.pack("!BBHII", 0x80, 96, sequence, number * 90000 // _FPS, 1) + unit
                    self.wfile.write(struct.pack("!cBH", b"$", 0, len(rtp)) + rtp)
            self.server.sent += 1


class RtspCamera(socketserver.ThreadingTCPServer):
    """Films a wall of `colour`. With None it keeps the connection and sends nothing."""

    daemon_threads = True

    def __init__(self, colour):
        super().__init__(("127.0.0.1", 0), _Session)
        self.colour, self.sessions, self.sent = colour, 0, 0
        self.url = f"rtsp://admin:hunter2@127.0.0.1:{self.server_address[1]}/live"
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
