"""JSON Schemas of the public messages, made from the types that read and write them.

`python -m cascade_fleet.schemas FOLDER` writes them.
"""

import json
import sys
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from cascade_broker.config import Config
from cascade_broker.reports import DeviceStatus, Result, Summary
from cascade_broker.workers import WorkerStatus

_DIALECT = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
_REPORTS = {"result": Result, "summary": Summary, "status": DeviceStatus, "worker-status": WorkerStatus}


def schemas() -> dict[str, dict[str, Any]]:
    found = {name: TypeAdapter(kind).json_schema(mode="serialization") for name, kind in _REPORTS.items()}
    return {name: _DIALECT | schema for name, schema in (found | {"config": _config()}).items()}


def _config() -> dict[str, Any]:
    """Adds the rules that the type checks in code, which pydantic cannot see."""
    schema = Config.model_json_schema()
    size = [{"type": "integer", "minimum": 0, "maximum": 1 << 53}, {"type": "null"}]
    written = {"type": "string", "pattern": r"^\s*\d{1,16}(\.\d+)?\s*([kKmMgGtT][iI]?)?[bB]?\s*$"}
    for key in ("daily_bytes", "monthly_bytes"):
        schema["properties"][key]["anyOf"] = [written, *size]

    def has(key: str, *kinds: str) -> dict[str, Any]:
        return {"required": [key], "properties": {key: {"type": list(kinds)}}}

    threshold, budget = has("threshold", "number", "array"), has("max_disagreement", "number")
    schema["allOf"] = [
        {"not": {"allOf": [threshold, budget]}},
        {"if": has("threshold", "array"), "then": has("bundle", "string")},
        {"if": has("bundle", "string"), "then": {"anyOf": [threshold, budget]}},
    ]
    return schema


if __name__ == "__main__":
    for name, schema in schemas().items():
        Path(sys.argv[1], f"{name}.schema.json").write_text(json.dumps(schema, indent=2) + "\n")
