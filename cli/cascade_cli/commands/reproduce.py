"""`cascade reproduce`: runs one of the paper's experiments."""

import argparse
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from cascade_core.errors import InputError

if TYPE_CHECKING:
    from cascade_cli.reproduce.imagenet import LinkExperiment
    from cascade_cli.reproduce.small import SmallExperiment

PHOTOS, MIN_PHOTOS, MAX_PHOTOS = 2000, 100, 50_000


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("experiment", choices=["mnist", "cifar10", "imagenet"])
    parser.add_argument(
        "--data",
        type=Path,
        metavar="PATH",
        help="a folder with NAME-train.npz and NAME-test.npz (default: Keras downloads them); "
        "for imagenet, a folder with train/ and val/ or test/, each with one folder of photos for each class",
    )
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        required=True,
        metavar="DIR",
        help="the folder for the tables, the network and the best bundle; a stopped run goes on from what is there",
    )
    parser.add_argument("--epochs", type=int, help="mnist and cifar10: train for this many, in place of 40 and 18")
    parser.add_argument(
        "--joint", action="store_true", help="mnist and cifar10: add the paper's method after joint training"
    )
    parser.add_argument("--photos", type=int, help=f"imagenet: the most test photos to use (default: {PHOTOS})")
    parser.add_argument("--brief", action="store_true", help="imagenet: leave out our method at the late cut")
    parser.add_argument(
        "--no-timing", action="store_true", help="train and build only; run again on an idle machine for the tables"
    )


def run(args: argparse.Namespace) -> None:
    if args.data is not None and not args.data.is_dir():
        raise InputError(f"{args.data} is not a folder; give --data the folder that holds the samples")
    experiment = _imagenet(args) if args.experiment == "imagenet" else _small(args)
    if not args.no_timing:
        from cascade_cli.reproduce import page, results, tables

        measured = experiment.measure()
        results.save(measured, args.output / f"paper-{args.experiment}.json")
        page.write([measured], args.output / f"{args.experiment}.md")
        print(f"{tables.summary([measured])}\n\nTables: {args.output / args.experiment}.md")
    print(f"Network: {args.output / args.experiment}.tflite\nBundle: {args.output / args.experiment}.cascade")


def _small(args: argparse.Namespace) -> "SmallExperiment":
    if args.photos is not None or args.brief:
        raise InputError("--photos and --brief are for imagenet; leave them out")
    if args.epochs is not None and args.epochs < 1:
        raise InputError(f"--epochs is {args.epochs}; give 1 or more")
    from cascade_cli.reproduce.small import TASKS, SmallExperiment

    task = TASKS[args.experiment]
    recipe = replace(task.recipe, epochs=args.epochs or task.recipe.epochs)
    return SmallExperiment(replace(task, recipe=recipe), args.data, args.output, args.joint)


def _imagenet(args: argparse.Namespace) -> "LinkExperiment":
    if args.epochs is not None or args.joint:
        raise InputError("imagenet uses a pretrained network; leave out --epochs and --joint")
    if args.photos is not None and not MIN_PHOTOS <= args.photos <= MAX_PHOTOS:
        raise InputError(f"--photos is {args.photos}; give {MIN_PHOTOS} to {MAX_PHOTOS:,}")
    if args.data is None:
        raise InputError("imagenet needs photos; give --data a folder such as Imagenette's, with `train` and `val`")
    from cascade_models.recipes.photos import find_splits

    find_splits(args.data)  # before the download
    from cascade_cli.reproduce.imagenet import LinkExperiment
    from cascade_cli.reproduce.pretrained import resnet50_in

    return LinkExperiment(resnet50_in(args.output), args.data, args.output, args.photos or PHOTOS, args.brief)
