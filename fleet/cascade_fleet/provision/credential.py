"""A member's file: a login and the options that go with it, ready for `--config`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from cascade_core.errors import InputError
from cascade_core.files import read_text, write_atomic


class _Dumper(yaml.SafeDumper):
    """Writes certificates as blocks, which people can read and copy."""

    def represent_scalar(self, tag: str, value: Any, style: str | None = None) -> yaml.ScalarNode:
        return super().represent_scalar(tag, value, "|" if "\n" in value else style)


def encode_credential(settings: Mapping[str, Any]) -> bytes:
    return yaml.dump(dict(settings), Dumper=_Dumper, sort_keys=False, width=4096).encode()


def write_credential(path: Path, settings: Mapping[str, Any]) -> None:
    write_atomic(path, encode_credential(settings), 0o600)


def read_settings(path: Path) -> dict[str, Any]:
    """Values stay text, as they do for `--config`, so that an edit such as `group: 007` survives a rewrite."""
    try:
        settings = yaml.load(read_text(path, 256 << 10), yaml.BaseLoader) or {}
    except (yaml.YAMLError, RecursionError):
        # The parser's own message may quote the password.
        settings = None
    if not isinstance(settings, dict) or settings.get("version", "1") != "1":
        raise InputError(f"{path} is damaged or from a later release; repair it, or upgrade cascade-mqtt")
    given = {key.lower().replace("-", "_"): value for key, value in settings.items() if value not in ("", "~", "null")}
    return given | {"version": 1}


def read_credential(path: Path) -> dict[str, Any]:
    settings = read_settings(path)
    if not isinstance(settings.get("password"), str):
        raise InputError(f"{path} has lost its password; revoke {path.stem} and add it again")
    return settings
