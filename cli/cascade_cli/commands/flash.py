"""`cascade flash`: one device's offline installer, on its SD card or as an archive."""

import argparse
import os
import shlex
from pathlib import Path
from typing import Any

from cascade_cli import options
from cascade_cli.commands.fleet import add_folder_option
from cascade_core.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("bundle", type=Path, metavar="BUNDLE", help="only the device's part of it is copied")
    options.add_option(parser, "--id", help="the device's id; the fleet's folder issues its credential if it has none")
    where = parser.add_mutually_exclusive_group(required=True)
    where.add_argument(
        "--boot", type=Path, metavar="PATH", help="the boot partition of a freshly imaged Raspberry Pi OS"
    )
    where.add_argument("--output", "-o", type=Path, metavar="FILE", help="a .tar.gz to install on any systemd Linux")
    parser.add_argument("--target", help="aarch64, armv7 or x86_64 (default: what the card holds, else aarch64)")
    parser.add_argument(
        "--python",
        action="append",
        default=[],
        metavar="3.N",
        help="the device's Python, for a smaller installer (default: 3.11, 3.12 and 3.13)",
    )
    options.add_option(parser, "--source", help="as for `cascade device` (default: picamera on a card, else usb:0)")
    options.add_option(parser, "--fps", help="frames a second (default: 1)")
    options.add_option(parser, "--group", help="the device's config group")
    options.add_option(
        parser, "--debian-mirror", metavar="URL", help="where armv7's NumPy, Pillow and PyYAML come from"
    )
    add_folder_option(parser)
    # With these, the device is set up for a broker of the user's own, and no fleet folder is needed.
    options.add_connection_options(parser)


def run(args: argparse.Namespace) -> None:
    from cascade_broker.topics import check_name
    from cascade_core.bundle import Bundle
    from cascade_device.sources.opening import check_for_service, needs_ffmpeg
    from cascade_fleet.flash import installer
    from cascade_fleet.flash.boot import LOG, BootPartition
    from cascade_fleet.flash.login import FleetLogin, own_broker_login
    from cascade_fleet.flash.targets import find_target
    from cascade_fleet.provision.roster import device_settings

    if args.fleet_dir and args.broker:
        raise InputError("--dir and --broker each say where the credential comes from; give one of them")
    # Variables may name the operator's broker and login for the whole shell session. A typed --dir wins over them.
    from_folder = bool(args.fleet_dir)
    options.resolve(args)
    if not args.id:
        raise InputError("the device needs an id; give --id, such as --id cam-7")
    name = check_name(args.id)
    target = find_target(args.target) if args.target else None
    card = BootPartition(args.boot) if args.boot else None
    target = find_target(card.target(target).name if card else args.target or "aarch64", args.python)
    if args.output:
        installer.check_archive_path(args.output)
    bundle = Bundle.open(args.bundle)
    given = device_settings(args.group, args.source, args.fps)

    fleet = FleetLogin(args.fleet_dir, name) if from_folder or not args.broker else None
    config = args.config or os.environ.get("CASCADE_CONFIG")
    settings: dict[str, Any] = {"source": "picamera" if card else "usb:0"}
    settings |= fleet.existing if fleet else own_broker_login(options.broker_settings(args), name, config)
    settings |= given
    check_for_service(settings["source"])
    files = installer.software(bundle, target, needs_ffmpeg(settings["source"]), args.debian_mirror)
    if card:
        card.check_room(files)
    # Only now that nothing can be refused any more does the fleet gain a member.
    files = installer.for_device(files, (fleet.issue(given) if fleet else {}) | settings)

    size = sum(map(len, files.values())) / 1e6
    source = settings["source"].partition("://")[0]
    print(f"{name}: {target.name}, Python {', '.join(target.pythons)}, source {source}, {size:.0f} MB")
    if card:
        card.write(files)
        print(f"Eject the card and boot the Pi. It leaves {LOG} on the card; until then the card holds the credential.")
    else:
        installer.write_archive(args.output, files)
        archive = shlex.quote(args.output.name)
        print(f"{args.output} holds the credential. Copy it to the device, and there run:")
        print(f"  tar xf {archive} && sudo sh {installer.FOLDER}/install.sh && rm -r {archive} {installer.FOLDER}")
