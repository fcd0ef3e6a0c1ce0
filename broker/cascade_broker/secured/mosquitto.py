"""Mosquitto's configuration and password formats, and making it read them again."""

import base64
import hashlib
import os
import secrets
import signal
import subprocess
from pathlib import Path

# Mosquitto hashes on its only thread, at every login. More rounds would slow a whole fleet's reconnection,
# and add nothing to a random password of 192 bits.
_ROUNDS = 101
PID_FILE = Path("data/mosquitto.pid")


def configuration(folder: Path, port: int, bind: str | None, user: str) -> str:
    """`folder` is absolute. `user` owns the files, and is who Mosquitto becomes if root starts it."""
    return f"""\
# Written by `cascade fleet init`. Put settings of your own in conf.d/*.conf.
user {user}
pid_file {folder / PID_FILE}

persistence true
persistence_location {folder}/data/
autosave_interval 30

allow_anonymous false
password_file {folder}/passwords
acl_file {folder}/acl

set_tcp_nodelay true
max_packet_size 2097152
# An operator's subscription brings every device's retained status at once.
max_queued_messages 100000
max_queued_bytes 67108864

listener {f"{port} {bind}" if bind else port}
certfile {folder}/server.crt
keyfile {folder}/server.key

include_dir {folder}/conf.d
"""


def hash_password(password: str) -> str:
    """What `mosquitto_passwd` would write after the user name."""
    salt = secrets.token_bytes(12)
    digest = hashlib.pbkdf2_hmac("sha512", password.encode(), salt, _ROUNDS)
    return f"$7${_ROUNDS}${base64.b64encode(salt).decode()}${base64.b64encode(digest).decode()}"


def reload(folder: Path) -> bool:
    """Make the folder's broker read its files and drop clients that they no longer admit. False if none runs here."""
    try:
        pid = int((folder / PID_FILE).read_text())
    except (FileNotFoundError, ValueError):
        return False
    # After a crash the number may have passed to another program, which the signal would end.
    command = subprocess.run(["ps", "-p", str(pid), "-o", "comm="], capture_output=True, text=True).stdout
    if Path(command.strip()).name != "mosquitto":
        return False
    os.kill(pid, signal.SIGHUP)
    return True
