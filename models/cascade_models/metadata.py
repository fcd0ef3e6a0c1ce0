"""What a model's TFLite metadata says of its normalisation and labels."""

import io
import zipfile
from dataclasses import dataclass

from flatbuffers import number_types
from flatbuffers.table import Table

# Field numbers in TFLite's metadata_schema.fbs.
_SUBGRAPHS, _INPUTS, _OUTPUTS, _PROCESS_UNITS, _FILES = 3, 2, 3, 4, 6
_NORMALIZATION, _AXIS_LABELS = 1, 2


@dataclass(frozen=True)
class Normalization:
    """The model's input is (pixel - mean) / deviation, with one value of each or one a channel."""

    name: str
    mean: tuple[float, ...] = (0.0,)
    deviation: tuple[float, ...] = (1.0,)


def normalization(metadata: bytes) -> Normalization | None:
    for unit in _of_tensor(metadata, _INPUTS, _PROCESS_UNITS):
        if _byte(unit, 0) == _NORMALIZATION:
            options = Table(unit.Bytes, unit.Indirect(unit.Pos + _slot(unit, 1)))
            mean, deviation = (options.GetVectorAsNumpy(number_types.Float32Flags, _slot(options, n)) for n in (0, 1))
            return Normalization("metadata", tuple(mean.tolist()), tuple(deviation.tolist()))
    return None


def label_text(metadata: bytes, content: bytes) -> str | None:
    """Return the label file, which lies in a zip at the end of the model's `content`."""
    for file in _of_tensor(metadata, _OUTPUTS, _FILES):
        if _byte(file, 2) == _AXIS_LABELS and zipfile.is_zipfile(io.BytesIO(content)):
            with zipfile.ZipFile(io.BytesIO(content)) as archive:
                return archive.read(file.String(file.Pos + _slot(file, 0)).decode()).decode("utf-8-sig")
    return None


def _of_tensor(metadata: bytes, side: int, field: int) -> list[Table]:
    if not metadata:
        return []
    root = Table(metadata, int.from_bytes(metadata[:4], "little"))
    tensors = [tensor for graph in _tables(root, _SUBGRAPHS)[:1] for tensor in _tables(graph, side)[:1]]
    return [table for tensor in tensors for table in _tables(tensor, field)]


def _slot(table: Table, field: int) -> int:
    return int(table.Offset(4 + 2 * field))


def _byte(table: Table, field: int) -> int:
    return int(table.GetSlot(4 + 2 * field, 0, number_types.Uint8Flags))


def _tables(table: Table, field: int) -> list[Table]:
    if not (slot := _slot(table, field)):
        return []
    return [Table(table.Bytes, table.Indirect(table.Vector(slot) + 4 * n)) for n in range(table.VectorLen(slot))]
