"""Which handlers a message goes to."""

from collections.abc import Callable

from paho.mqtt.matcher import MQTTMatcher

Handler = Callable[[str, bytes], object]

_REMEMBERED_TOPICS, _LONGEST_REMEMBERED = 4096, 256


def _unshared(name: str) -> str:
    return name.split("/", 2)[2] if name.startswith("$share/") else name


class Subscriptions:
    """Topic filters and their handlers. A topic that matches none has none: some brokers deliver such topics."""

    def __init__(self) -> None:
        self.filters: dict[str, list[Handler]] = {}
        self._matches: dict[str, list[Handler]] = {}
        self._matcher = MQTTMatcher()  # type: ignore[no-untyped-call]

    def add(self, name: str, handler: Handler) -> None:
        handlers = self._matcher[_unshared(name)] = self.filters.setdefault(name, [])
        handlers.append(handler)
        self._matches.clear()

    def remove(self, name: str) -> bool:
        """Drop a filter with all its handlers. Returns whether it was there."""
        if name not in self.filters:
            return False
        del self.filters[name], self._matcher[_unshared(name)]
        self._matches.clear()
        return True

    def handlers(self, topic: str) -> list[Handler]:
        found = self._matches.get(topic)
        if found is None:
            found = [handler for group in self._matcher.iter_match(topic) for handler in group]  # type: ignore[no-untyped-call]
            if len(self._matches) >= _REMEMBERED_TOPICS:
                self._matches.clear()
            if len(topic) <= _LONGEST_REMEMBERED:
                self._matches[topic] = found
        return found
