"""Label files, and matching the names that users type to them."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence

from cascade_core.errors import InputError

_NUMBERED = re.compile(r"(\d+)(?:\s*[:,;]\s*|\.?\s+)(\S.*)")
_BACKGROUND = {"background", "dummy", ""}


def parse_labels(text: str, count: int, source: str) -> tuple[str, ...]:
    """Return one label for each of a model's `count` outputs, from a file with one name a line."""
    lines = [" ".join(line.split()) for line in unicodedata.normalize("NFC", text).splitlines() if line.strip()]
    names = [name[1:-1] if name[0] == name[-1] == '"' else name for name in _without_numbers(lines, source)]
    if names and len(names) == count + 1 and _key(names[0]) in _BACKGROUND:
        return tuple(names[1:])
    if (len(names), count) == (1000, 1001) and _key(names[0]) not in _BACKGROUND:  # as in TF-Slim's ImageNet models
        return ("background", *names)
    if len(names) != count:
        raise InputError(f"{source} has {len(names)} labels and the model has {count} outputs; give one name a line")
    return tuple(names)


def _without_numbers(lines: list[str], source: str) -> list[str]:
    matches = [match for line in lines if (match := _NUMBERED.fullmatch(line))]
    by_number = {int(match[1]): match[2] for match in matches}
    if not lines or len(matches) < len(lines) or min(by_number) > 1:  # names such as "20 mph" keep their numbers
        return lines
    if sorted(by_number) != list(range(min(by_number), min(by_number) + len(lines))):
        raise InputError(f"the numbers in {source} skip or repeat; number the labels 0, 1, 2 and so on")
    return [by_number[number] for number in sorted(by_number)]


def _key(name: str) -> str:
    return "".join(filter(str.isalnum, unicodedata.normalize("NFC", name).casefold()))


class LabelIndex:
    """Finds a label by its name, then by that name whatever its case and punctuation, then by a synonym."""

    def __init__(self, labels: Sequence[str]) -> None:
        self._tables: list[dict[str, set[int]]] = [defaultdict(set) for _ in range(3)]
        for index, label in enumerate(labels):
            self._tables[0][label].add(index)
            self._tables[1][_key(label)].add(index)
            for synonym in re.split(r",|(?<=^n\d{8}) ", label):  # "n01440764 tench, Tinca tinca"
                self._tables[2][_key(synonym)].add(index)

    def find(self, name: str) -> int | None:
        for table, key in zip(self._tables, (name, _key(name), _key(name)), strict=True):
            if key and len(found := table.get(key, set())) > 1:
                raise InputError(f"{name!r} matches the labels numbered {sorted(found)}; give those distinct names")
            if key and found:
                return next(iter(found))
        return None

    def find_any_of(self, synonyms: str) -> int | None:
        """Find a label of another model, which may be a list such as "tench, Tinca tinca"."""
        return next(
            (found for name in (synonyms, *synonyms.split(",")) if (found := self.find(name)) is not None), None
        )

    def require(self, name: str, role: str) -> int:
        if (index := self.find(name)) is None:
            raise InputError(f"{role} {name!r} matches none of the model's labels; rename it, or check `--labels`")
        return index
