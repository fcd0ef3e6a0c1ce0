"""The config that a device has been given at each level, and what it has refused."""

from typing import Literal

from pydantic import BaseModel

from cascade_broker.config import LEVELS, Config, Level, merge, revision
from cascade_core.bundle import Bundle
from cascade_core.errors import InputError


class SavedLevels(BaseModel):
    """The last good message of each level, as it came."""

    version: Literal[1] = 1
    group: str | None = None
    messages: dict[Level, str] = {}


def check_fit(config: Config, bundle: Bundle) -> None:
    """Raise InputError if `config` has a list of thresholds for this bundle, and it has the wrong length."""
    given = config.threshold
    if isinstance(given, tuple) and config.is_for(bundle.id) and len(given) != bundle.early_exits:
        raise InputError(f"{len(given)} thresholds for a bundle with {bundle.early_exits} early exits; give one each")


class Levels:
    """No I/O, and not thread-safe."""

    def __init__(self, own: Config, group: str | None, saved: SavedLevels, bundle: Bundle) -> None:
        self._own, self._group = own, group
        self._good: dict[Level, tuple[bytes, Config]] = {}
        self._bad: dict[Level, tuple[str, str]] = {}
        for level, message in saved.messages.items():
            if level != "group" or saved.group == group:
                self.receive(level, message.encode(), bundle)

    def receive(self, level: Level, payload: bytes, bundle: Bundle) -> None:
        """Take a level's message. An invalid one changes nothing but `refused` and `error`."""
        self._bad.pop(level, None)
        try:
            config = Config.parse(payload)
            check_fit(config, bundle)
        except InputError as error:
            self._bad[level] = revision(payload), f"{level} config: {error}"
        else:
            self._good[level] = payload, config

    def merged(self, bundle: Bundle) -> Config:
        return merge((config for config, _ in self._fitted(bundle)), bundle.id)

    def error(self, bundle: Bundle) -> str | None:
        """The latest refusal that still stands, or else why a threshold is being passed over."""
        refusals = [text for _, text in reversed(self._bad.values())]
        return next(iter(refusals + [note for _, note in self._fitted(bundle) if note]), None)

    @property
    def applied(self) -> dict[Level, str]:
        return {level: revision(payload) for level, (payload, _) in self._good.items()}

    @property
    def refused(self) -> dict[Level, str]:
        return {level: name for level, (name, _) in self._bad.items()}

    @property
    def saved(self) -> SavedLevels:
        return SavedLevels(group=self._group, messages={k: payload.decode() for k, (payload, _) in self._good.items()})

    def _fitted(self, bundle: Bundle) -> list[tuple[Config, str | None]]:
        """Each level less any threshold that does not suit the bundle, which may have changed since it came."""
        fitted: list[tuple[Config, str | None]] = []
        for name, config in [("own", self._own), *((k, self._good[k][1]) for k in LEVELS if k in self._good)]:
            try:
                check_fit(config, bundle)
                if not config.is_for(bundle.id):
                    raise InputError(f"it is for bundle {config.bundle}, and this device runs {bundle.id}")
            except InputError as error:
                fitted.append((Config().updated(config, operating=False), f"{name} threshold not used: {error}"))
            else:
                fitted.append((config, None))
        return fitted
