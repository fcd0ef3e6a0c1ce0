"""Downloads are kept, so that only the first card needs the internet and every card gets the same versions."""

import hashlib
import os
import tempfile
from collections.abc import Callable
from pathlib import Path


def cached(name: str, request: object, download: Callable[[Path], None]) -> list[Path]:
    """The files that `download` puts in a folder. It runs once for each `repr(request)`."""
    root = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "cascade"
    folder = root / f"{name}-{hashlib.sha256(repr(request).encode()).hexdigest()[:12]}"
    if not folder.exists():
        root.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=root) as scratch:
            partial = Path(scratch, "files")
            partial.mkdir()
            download(partial)
            try:
                partial.rename(folder)
            except OSError:
                # Two cards may be flashed at once, and the other one may have finished first.
                if not folder.exists():
                    raise
    return sorted(folder.iterdir())
