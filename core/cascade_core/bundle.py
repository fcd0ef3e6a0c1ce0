"""A bundle: a zip of a manifest and the parts whose hashes it lists."""

import hashlib
import io
import json
import os
import zipfile
import zlib
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO, Self

from pydantic import TypeAdapter, ValidationError

from cascade_core.errors import BundleError
from cascade_core.files import write_atomic
from cascade_core.manifest import FORMAT, Manifest, OperatingPoint

MANIFEST = "manifest.json"
MAX_BYTES = 2 << 30
MAX_MANIFEST_BYTES = 8 << 20
MAX_EXPANSION = 8  # parts are stored as they are, and weights hardly compress if someone zips them again

_SCHEMA = TypeAdapter(Manifest)


def model_digest(content: bytes) -> str:
    """Name a `.tflite`, as a manifest's `source` does."""
    return hashlib.sha256(content).hexdigest()[:16]


class Bundle:
    """A verified bundle, in memory. Tier 0 is the device, and each cut starts another tier."""

    def __init__(self, document: bytes, parts: Mapping[str, bytes]) -> None:
        """Take the manifest as stored, since the id is its hash, and the parts that this copy holds."""
        self.manifest = _SCHEMA.validate_json(document)
        self.id = hashlib.sha256(document).hexdigest()[:16]
        self.parts = parts
        self.labels = self.manifest.labels
        self.tiers = len(self.manifest.cuts) + 1
        self.early_exits = self.exits_before(self.tiers) - 1
        self.default_point = self.manifest.points[self.manifest.default_point]
        self._document = document

    @classmethod
    def create(cls, manifest: Manifest, parts: Mapping[str, bytes]) -> Self:
        """Make a bundle, filling in the manifest's hashes."""
        hashes = {name: hashlib.sha256(parts[name]).hexdigest() for name in sorted(parts)}
        return cls(_SCHEMA.dump_json(replace(manifest, parts=hashes)), parts)

    @classmethod
    def open(cls, path: str | os.PathLike[str]) -> Self:
        try:
            file = Path(path).open("rb")  # noqa: SIM115
        except OSError as error:
            raise BundleError(f"cannot read the bundle {path}: {error.strerror}; check the path") from None
        with file:
            return cls._read(file, str(path))

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        return cls._read(io.BytesIO(data), "the file")

    @classmethod
    def _read(cls, file: BinaryIO, name: str) -> Self:
        if file.read(8)[4:] == b"TFL3":
            raise BundleError(f"{name} is a model, not a bundle; make a bundle of it with `cascade build`")
        limit = min(MAX_BYTES, MAX_MANIFEST_BYTES + MAX_EXPANSION * file.seek(0, os.SEEK_END))
        try:
            with zipfile.ZipFile(file) as archive:
                if sum(entry.file_size for entry in archive.infolist()) > limit:
                    raise ValueError(f"it unpacks to more than {limit:,} bytes")
                document = _unpack(archive, MANIFEST, MAX_MANIFEST_BYTES)
                if (version := json.loads(document)["format"]) > FORMAT:
                    raise BundleError(f"{name} has format {version}, and this release reads {FORMAT}; upgrade it")
                parts = {part: _unpack(archive, part, limit) for part in set(archive.namelist()) - {MANIFEST}}
            bundle = cls(document, parts)
            bundle._verify()
        except ValidationError as error:
            first = error.errors()[0]
            cause = f"its manifest is invalid: {'.'.join(map(str, first['loc']))!r} {first['msg']}"
        except (ValueError, KeyError, TypeError, EOFError, OSError, RuntimeError, zipfile.BadZipFile, zlib.error) as e:
            cause = str(e) or "it is cut short"
        else:
            return bundle
        raise BundleError(f"{name} is damaged or is not a bundle ({cause}); copy it again or rebuild it")

    def _verify(self) -> None:
        for name, data in self.parts.items():
            if hashlib.sha256(data).hexdigest() != self.manifest.parts.get(name):
                raise ValueError(f"the hash of {name!r} is wrong")
        needed = set().union(*map(self._parts_of, range(self.tiers)))
        needed.update(filter(None, [self.manifest.reference]))
        if needed != set(self.manifest.parts) or set(self.parts) not in (needed, self._parts_of(0)):
            raise ValueError("a part is missing")

    def to_bytes(self) -> bytes:
        """Return the zip. The same bundle always gives the same bytes."""
        buffer = io.BytesIO()
        with zipfile.ZipFile(buffer, "w") as archive:
            for name, data in [(MANIFEST, self._document), *sorted(self.parts.items())]:
                archive.writestr(zipfile.ZipInfo(name), data)
        return buffer.getvalue()

    def save(self, path: str | os.PathLike[str]) -> None:
        write_atomic(Path(path), self.to_bytes())

    def device_copy(self) -> Self:
        """Return the same bundle, with the same id, less the parts that only workers run."""
        return type(self)(self._document, {name: self.parts[name] for name in self._parts_of(0)})

    def stages_of(self, tier: int) -> range:
        edges = [0, *(cut.before for cut in self.manifest.cuts), len(self.manifest.stages)]
        return range(edges[tier], edges[tier + 1])

    def exits_before(self, tier: int) -> int:
        """Return how many exits the earlier tiers have, which is the number of this tier's first."""
        return sum(self.manifest.stages[i].has_exit for earlier in range(tier) for i in self.stages_of(earlier))

    def holds(self, tier: int) -> bool:
        """Tell whether this copy has all that the tier runs."""
        return self._parts_of(tier) <= set(self.parts)

    def require(self, tier: int) -> None:
        if not self.holds(tier):
            raise BundleError("this copy holds the device's stages only; use the bundle that `cascade build` wrote")

    def model_hash(self, tier: int) -> bytes:
        """Return 8 bytes that name what this tier and the later ones compute. Thresholds play no part."""
        manifest = self.manifest
        stages = manifest.stages[self.stages_of(tier).start :]
        facts: list[object] = [self.exits_before(tier)]
        facts += [(manifest.parts[stage.model], stage.reads, stage.writes) for stage in stages]
        for cut in manifest.cuts[tier - 1 :]:
            facts += [cut.tensor.shape, cut.tensor.dtype]
            facts += [(level.kind, level.step, level.gain, level.bands, level.scale) for level in cut.levels]
            if transform := cut.transform:
                facts += [manifest.parts[transform.synthesis], manifest.parts[transform.order], transform.bands]
        return hashlib.sha256(json.dumps(facts).encode()).digest()[:8]

    def point_for(self, max_disagreement: float) -> OperatingPoint:
        """Return the loosest point that is certified within the budget, or the safest if none is."""
        within = [point for point in self.manifest.points if point.max_disagreement <= max_disagreement]
        return within[-1] if within else self.manifest.points[0]

    def _parts_of(self, tier: int) -> set[str]:
        names = {self.manifest.stages[i].model for i in self.stages_of(tier)}
        for number, cut in enumerate(self.manifest.cuts):
            if cut.transform and number == tier:
                names |= {cut.transform.analysis, cut.transform.order}
            if cut.transform and number == tier - 1:
                names |= {cut.transform.synthesis, cut.transform.order}
        return names


def _unpack(archive: zipfile.ZipFile, name: str, limit: int) -> bytes:
    entry = archive.getinfo(name)
    # zipfile bounds its output only for these two methods, and only when `read` is given a size.
    if entry.file_size > limit or entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise ValueError(f"{name!r} is too large, or compressed in an unknown way")
    with archive.open(entry) as file:
        return file.read(entry.file_size)
