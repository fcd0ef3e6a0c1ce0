"""Creates and changes a fleet folder. Every operation can be repeated, also after a crash halfway."""

import fcntl
import os
import pwd
import secrets
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from cascade_broker.secured import acl, mosquitto
from cascade_broker.topics import check_name
from cascade_core.errors import InputError
from cascade_core.files import read_text, write_atomic
from cascade_fleet.provision.credential import read_credential, read_settings, write_credential
from cascade_fleet.provision.site import Site

Outcome = Literal["added", "updated", "kept"]
State = Literal["active", "revoked"]


@dataclass(frozen=True)
class Member:
    id: str
    state: State
    group: str | None


def check_device_id(name: str) -> str:
    if check_name(name).lower() in acl.ROLES:
        raise InputError(f"the device id {name!r} is the name of a role; choose another")
    return name


class FleetFolder:
    """The `passwords` file decides who is a member. A member's own file may be deleted once it is delivered."""

    def __init__(self, path: Path) -> None:
        self.path = path.expanduser().resolve()
        if not str(self.path).isprintable():
            raise InputError(f"Mosquitto cannot name the folder {str(self.path)!r}; choose one with a plain name")

    def credential(self, name: str) -> Path:
        return self.path / ("" if name in acl.ROLES else "devices") / f"{name}.yaml"

    def exists(self) -> bool:
        return (self.path / "fleet.json").exists()

    def site(self) -> Site:
        if not self.exists():
            raise InputError(f"{self.path} holds no fleet; run `cascade fleet init` first, or give its --dir")
        return Site.read(self.path / "fleet.json")

    def init(
        self, hosts: Sequence[str], port: int | None = None, bind: str | None = None, prefix: str | None = None
    ) -> Site:
        """Write whatever is missing, and bring the rest up to date. Keys and passwords are never replaced."""
        before = self.site() if self.exists() else None
        site = Site.updated(before, hosts, port=port, bind=bind, prefix=prefix)
        if before is None:
            for name in ("mosquitto.conf", "acl", "passwords", "ca.crt", "ca.key", "server.crt", "server.key"):
                if (self.path / name).exists():
                    raise InputError(f"{self.path / name} is not this program's to replace; give an empty --dir")
            if not self.path.exists():
                self.path.mkdir(parents=True)
                # The default folder often lies in a repository, and is full of secrets.
                write_atomic(self.path / ".gitignore", b"*\n")
            write_atomic(self.path / "fleet.json", site.model_dump_json(indent=2).encode())
        with self._changing() as hashes:
            for name in ("devices", "revoked", "data", "conf.d"):
                (self.path / name).mkdir(mode=0o700, exist_ok=True)
            self._write_certificates(site, renew=before is not None and before.hosts != site.hosts)
            user = pwd.getpwuid(os.geteuid()).pw_name
            self._regenerate("mosquitto.conf", mosquitto.configuration(self.path, site.port, site.bind, user))
            self._regenerate("acl", acl.rules(site.prefix))
            for role in acl.ROLES:
                self._admit(role, {}, site, hashes)
            if before is not None and before.client_settings() != site.client_settings():
                for name in hashes:
                    self._admit(name, site.client_settings(), site, hashes)
            write_atomic(self.path / "fleet.json", site.model_dump_json(indent=2).encode())
        return site

    def add(self, devices: Mapping[str, Mapping[str, Any]]) -> dict[str, Outcome]:
        """Give each id a credential, with its settings for `cascade device`. One bad id stops them all."""
        site = self.site()
        with self._changing() as hashes:
            spellings = {name.lower(): name for name in hashes}
            for name in devices:
                check_device_id(name)
                # On macOS the two would share one file.
                if (other := spellings.setdefault(name.lower(), name)) != name:
                    raise InputError(f"the device ids {name!r} and {other!r} differ only in case; choose another")
            return {name: self._admit(name, settings, site, hashes) for name, settings in devices.items()}

    def revoke(self, names: Sequence[str]) -> None:
        """Withdraw the credentials of devices or roles. Adding one again gives it a new password."""
        self.site()
        with self._changing() as hashes:
            for name in names:
                if check_name(name) not in hashes and not self._revoked(name).exists():
                    raise InputError(f"the fleet has no device {name!r}; see `cascade fleet list`")
            for name in names:
                if self.credential(name).exists():
                    self.credential(name).replace(self._revoked(name))
                self._revoked(name).touch(0o600)
                hashes.pop(name, None)

    def reload_broker(self) -> bool:
        """Put changes into force. False if this folder's broker is not running on this machine."""
        return mosquitto.reload(self.path)

    def state(self, name: str) -> State | None:
        """None for a name that never had a credential."""
        return "active" if name in self._hashes() else "revoked" if self._revoked(name).exists() else None

    def members(self) -> list[Member]:
        self.site()
        active = self._hashes()
        names = {*active, *(path.stem for path in (self.path / "revoked").glob("*.yaml"))} - {*acl.ROLES}
        return [
            Member(name, "active" if name in active else "revoked", self._settings(name).get("group"))
            for name in sorted(names)
        ]

    def _admit(self, name: str, changes: Mapping[str, Any], site: Site, hashes: dict[str, str]) -> Outcome:
        old = self._settings(name)
        if name in hashes and not old:
            return "kept"
        fresh = {
            "version": 1,
            **site.client_settings(),
            **({} if name in acl.ROLES else {"id": name}),
            "username": name,
            "password": secrets.token_hex(24),
            "ca": read_text(self.path / "ca.crt"),
        }
        new = {**fresh, **(old or self._before_revoking(name, but=fresh)), **changes}
        if new != old:
            write_credential(self.credential(name), new)
        if name in hashes:
            # What was read back is all text, so 0.5 and "0.5" are the same setting.
            return "kept" if all(str(value) == old.get(key) for key, value in changes.items()) else "updated"
        hashes[name] = mosquitto.hash_password(new["password"])
        return "added"

    def _settings(self, name: str) -> dict[str, Any]:
        return read_credential(self.credential(name)) if self.credential(name).exists() else {}

    def _before_revoking(self, name: str, but: Container[str]) -> dict[str, Any]:
        settings = read_settings(self._revoked(name)) if self._revoked(name).exists() else {}
        return {key: value for key, value in settings.items() if key not in but}

    def _revoked(self, name: str) -> Path:
        return self.path / "revoked" / f"{name}.yaml"

    def _hashes(self) -> dict[str, str]:
        path = self.path / "passwords"
        lines = read_text(path).splitlines() if path.exists() else []
        return dict(line.split(":", 1) for line in lines if ":" in line)

    @contextmanager
    def _changing(self) -> Iterator[dict[str, str]]:
        """Lock the folder, lend out the password hashes, and save them afterwards."""
        owner = (self.path / "fleet.json").stat().st_uid
        if owner != os.geteuid():
            # The broker could not read files that another user replaced, and would then admit nobody.
            raise InputError(f"{self.path} belongs to another user; run this with `sudo -u '#{owner}'`")
        with open(self.path / ".lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            hashes = self._hashes()
            yield hashes
            lines = "".join(f"{name}:{digest}\n" for name, digest in hashes.items())
            write_atomic(self.path / "passwords", lines.encode(), 0o600)

    def _write_certificates(self, site: Site, renew: bool) -> None:
        from cascade_broker.secured import certificates

        def ensure(name: str, make: Callable[[], bytes], mode: int, replace: bool = False) -> bytes:
            if replace or not (self.path / name).exists():
                write_atomic(self.path / name, make(), mode)
            return (self.path / name).read_bytes()

        def authority() -> bytes:
            if (self.path / "ca.crt").exists() and not (self.path / "ca.key").exists():
                raise InputError(f"a new broker certificate needs {self.path}/ca.key; put that file back")
            return ensure("ca.key", certificates.new_key, 0o600)

        ensure("ca.crt", lambda: certificates.authority_certificate(authority()), 0o644)
        key = ensure("server.key", certificates.new_key, 0o600)
        ensure("server.crt", lambda: certificates.server_certificate(key, site.hosts, authority()), 0o644, renew)

    def _regenerate(self, name: str, text: str) -> None:
        """Bring a generated file up to date, unless it has edits, which must not be lost."""
        path, original = self.path / name, self.path / f".{name}.generated"
        current = read_text(path) if path.exists() else text
        previous = read_text(original) if original.exists() else None
        if current not in (text, previous):
            if text == previous:
                return
            raise InputError(f"{path} was edited and now has to change; move it aside, run this again and merge them")
        write_atomic(path, text.encode(), 0o600)
        write_atomic(original, text.encode(), 0o600)
