"""`cascade inspect`."""

import argparse
import json
from dataclasses import asdict
from pathlib import Path

from cascade_core.bundle import Bundle
from cascade_models.report import summary, tables

_MODEL_SUFFIXES = (".tflite", ".keras", ".h5", ".hdf5")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", type=Path, metavar="BUNDLE|MODEL")
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def run(args: argparse.Namespace) -> None:
    if args.path.is_dir() or args.path.suffix.lower() in _MODEL_SUFFIXES:
        _model(args.path, args.json)
    else:
        _bundle(Bundle.open(args.path), args.json)


def _bundle(bundle: Bundle, as_json: bool) -> None:
    manifest, size = bundle.manifest, sum(map(len, bundle.device_copy().parts.values()))
    if as_json:
        print(json.dumps({"id": bundle.id, **asdict(manifest), "device_bytes": size}))
        return
    more = f" and {len(bundle.labels) - 10:,} more" * (len(bundle.labels) > 10)
    print(f"Bundle {bundle.id}")
    print(f"Input: {summary.describe_input(manifest.input)}")
    print(f"Labels: {'; '.join(bundle.labels[:10])}{more}")
    print(f"Device: {manifest.device_share:.1%} of the full model's multiply-adds, {size / 1e6:.2f} MB")
    print(summary.guarantee(bundle))
    for table in (tables.ladder(bundle), tables.stages(bundle)):
        print("\n" + tables.as_text(table))
    for cut in manifest.cuts:
        print(f"\nBefore stage {cut.before}, the {cut.sends} ({'×'.join(map(str, cut.tensor.shape))}) is sent:")
        print(tables.as_text(tables.levels(cut.levels)))


def _model(path: Path, as_json: bool) -> None:
    from cascade_models.classifier import open_classifier  # a 32-bit device lacks the flatbuffer schema

    model = open_classifier(path)
    if as_json:
        sites = [
            {
                "site": site.number,
                "after": site.after,
                "shape": site.tensor.shape,
                "dtype": site.tensor.dtype,
                "bytes": site.tensor.nbytes,
                "share": site.macs / model.macs,
                "weight_bytes": site.weight_bytes,
            }
            for site in model.sites
        ]
        print(json.dumps({"classes": model.logits.size, "macs": model.macs, "sites": sites}))
        return
    print(f"{model.logits.size:,} classes, {model.macs:,} multiply-adds. A cut or an exit can go at these sites:\n")
    print(tables.as_text(tables.sites(model.sites, model.macs)))
