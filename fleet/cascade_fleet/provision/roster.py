"""A list of devices as a spreadsheet saves it."""

import csv
import io
import logging
import math
import re
from pathlib import Path
from typing import Any

from cascade_broker.topics import check_name
from cascade_core.errors import InputError
from cascade_core.files import read_text

log = logging.getLogger(__name__)

SUFFIXES = (".csv", ".tsv", ".txt")
# In order of preference, for a sheet that has several of them.
_ID_HEADINGS = ("id", "deviceid", "cameraid", "device", "camera", "hostname", "name")
_FOOTERS = ("total", "totals", "grandtotal", "sum")

Rows = list[tuple[int, list[str]]]


def read_roster(path: Path) -> dict[str, dict[str, Any]]:
    """Each id with its settings, from the columns id, group, source and fps. A bare list of ids needs no heading."""
    headings, rows = _table(path)
    id_heading = next(heading for heading in _ID_HEADINGS if heading in headings)
    if ignored := [heading for heading in headings if heading not in (id_heading, "group", "source", "fps", "")]:
        log.info("%s: only id, group, source and fps are read, and not %s", path, ", ".join(map(ascii, ignored)))
    devices: dict[str, dict[str, Any]] = {}
    for line, cells in rows:
        row = dict(zip(headings, cells, strict=False))
        if [_heading(cell) for cell in cells] == headings:
            continue
        if line == rows[-1][0] and _heading(row.get(id_heading, "")).rstrip(":") in _FOOTERS:
            log.warning("%s, line %d is a total and not a device; left out", path, line)
            continue
        try:
            if any(cells[len(headings) :]):
                raise InputError("it has more cells than there are headings; quote a cell that holds the separator")
            name = check_name(row.get(id_heading, ""))
            settings = device_settings(row.get("group"), row.get("source"), row.get("fps"))
            if devices.setdefault(name, settings) != settings:
                raise InputError(f"{name} is listed twice with different settings; keep one row")
        except InputError as error:
            raise InputError(f"{path}, line {line}: {error}") from None
    if not devices:
        raise InputError(f"{path} lists no devices; put one id on each row")
    return devices


def device_settings(group: str | None, source: str | None, fps: str | None) -> dict[str, Any]:
    """The keys of a device's --config file for those values that are given."""
    settings: dict[str, Any] = {}
    if group:
        settings["group"] = check_name(group, "group")
    if source:
        settings["source"] = source
    if fps:
        try:
            settings["fps"] = float(fps.replace(",", "."))
        except ValueError:
            settings["fps"] = math.nan
        if not 0 < settings["fps"] < math.inf:
            raise InputError(f"the frame rate {fps!r} is not a number above 0; give frames a second, such as 0.5")
    return settings


def _table(path: Path) -> tuple[list[str], Rows]:
    """The headings and the rows below them. The separator is the one under which an id heading appears."""
    text = read_text(path)
    readings = [_rows(path, text, separator) for separator in ",;\t|"]
    for rows in readings:
        for at, (_, cells) in enumerate(rows[:20]):
            headings = [_heading(cell) for cell in cells]
            if any(heading in _ID_HEADINGS for heading in headings):
                return headings, rows[at + 1 :]
    if any(cell for rows in readings for _, cells in rows for cell in cells[1:]):
        raise InputError(f"{path} has several columns and none is headed 'id'; add a row of headings")
    return ["id"], readings[0]


def _rows(path: Path, text: str, separator: str) -> Rows:
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    try:
        rows = [(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
    except csv.Error as error:
        raise InputError(f"{path}, line {reader.line_num}: {error}; save it again as CSV") from None
    return [(line, cells) for line, cells in rows if any(cells)]


def _heading(cell: str) -> str:
    return re.sub(r"[\s_-]", "", cell.lower())
