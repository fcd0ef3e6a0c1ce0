"""Reading text that people saved, and writing files that survive a power cut."""

import os
import secrets
from pathlib import Path

from cascade_core.errors import InputError


def read_text(path: Path, limit: int = 16 << 20) -> str:
    """Return a UTF-8 file of at most `limit` bytes, without its byte-order mark and with plain newlines."""
    try:
        if path.stat().st_size > limit:
            raise InputError(f"{path} is larger than {limit:,} bytes; check that it is the right file")
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; save it again with the encoding UTF-8") from None
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}; check the path") from None


def write_atomic(path: Path, data: bytes, mode: int = 0o644) -> None:
    """Replace `path` with `data`, so that a crash leaves the old file or the new one and never a part."""
    scratch = path.with_name(f".{path.name}.{secrets.token_hex(4)}")
    try:
        # The mode is set on creation, so that the umask counts and FAT has no chmod to refuse.
        with open(scratch, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        os.replace(scratch, path)
    except BaseException:
        scratch.unlink(missing_ok=True)
        raise
