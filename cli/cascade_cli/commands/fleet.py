"""`cascade fleet`: a secured broker's files, and a credential for each device."""

import argparse
import dataclasses
import json
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cascade_cli import options
from cascade_core.errors import CascadeError

if TYPE_CHECKING:
    from cascade_fleet.provision.folder import FleetFolder


def add_folder_option(parser: argparse.ArgumentParser) -> None:
    options.add_option(
        parser,
        "--dir",
        dest="fleet_dir",
        type=Path,
        default=Path("cascade-fleet"),
        metavar="DIR",
        help="the fleet's folder (default: $CASCADE_FLEET_DIR, else %(default)s)",
    )


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", required=True, metavar="ACTION")

    def action(name: str, text: str) -> argparse.ArgumentParser:
        child = actions.add_parser(name, help=text, description=text)
        add_folder_option(child)
        return child

    init = action("init", "write Mosquitto's configuration, certificates, ACL and the roles' credentials")
    init.add_argument(
        "--host",
        action="append",
        default=[],
        metavar="NAME",
        help="the name or address by which devices reach the broker; repeat it for more names on the certificate",
    )
    init.add_argument("--bind", metavar="ADDRESS", help="the address to listen on (default: all)")
    init.add_argument("--port", type=int, metavar="N", help="default: 8883")
    init.add_argument("--prefix", help="the root of all topics (default: cascade)")

    add = action("add", "give devices their credentials")
    add.add_argument("ids", nargs="+", metavar="ID", help="an id, or a .csv of id, group, source and fps (- for stdin)")
    add.add_argument("--group", help="the config group of those that have none in a .csv")
    add.add_argument("--source", help="their camera, as for `cascade device`")
    add.add_argument("--fps", help="their frames a second")

    action("list", "list the devices that have, or had, a credential").add_argument("--json", action="store_true")
    revoke = action("revoke", "withdraw credentials, and cut off whoever is using them")
    revoke.add_argument("ids", nargs="+", metavar="ID", help="a device, or a role such as worker")


def run(args: argparse.Namespace) -> None:
    from cascade_fleet.provision.folder import FleetFolder

    options.resolve(args)
    {"init": _init, "add": _add, "list": _list, "revoke": _revoke}[args.action](FleetFolder(args.fleet_dir), args)


def _init(fleet: "FleetFolder", args: argparse.Namespace) -> None:
    site = fleet.init(args.host, args.port, args.bind, args.prefix)
    folder = shlex.quote(str(fleet.path))
    print(f"The fleet's broker is {site.url}")
    if fleet.reload_broker():
        print("It is running, and has read its files again. A new port or address needs a restart.")
    else:
        print(f"  start it:      mosquitto -c {folder}/mosquitto.conf")
    print(f"  run a worker:  cascade worker BUNDLE --config {folder}/worker.yaml")
    print(f"  add a device:  cascade fleet add cam-1 --dir {folder}")
    print(f"  see the fleet: cascade status --config {folder}/operator.yaml")


def _add(fleet: "FleetFolder", args: argparse.Namespace) -> None:
    from cascade_fleet.provision import roster

    common = roster.device_settings(args.group, args.source, args.fps)
    devices: dict[str, dict[str, Any]] = {}
    for word in args.ids:
        is_list = word == "-" or word.lower().endswith(roster.SUFFIXES)
        listed = roster.read_roster(Path("/dev/stdin" if word == "-" else word)) if is_list else {word: {}}
        devices |= {name: common | settings for name, settings in listed.items()}
    for name, outcome in fleet.add(devices).items():
        path = fleet.credential(name)
        print(
            f"{outcome:7} {name}: {path if path.exists() else 'its file is gone; for a new one, revoke it and add it'}"
        )
    fleet.reload_broker()


def _list(fleet: "FleetFolder", args: argparse.Namespace) -> None:
    members = fleet.members()
    if args.json:
        print(json.dumps([dataclasses.asdict(member) for member in members]))
        return
    width = max((len(member.id) for member in members), default=2)
    print(f"{'ID':{width}}  STATE    GROUP")
    for member in members:
        print(f"{member.id:{width}}  {member.state:7}  {member.group or '-'}")


def _revoke(fleet: "FleetFolder", args: argparse.Namespace) -> None:
    from cascade_broker.secured.acl import ROLES
    from cascade_fleet.provision.eviction import erase_statuses

    fleet.revoke(args.ids)
    print(f"revoked {', '.join(args.ids)}")
    if not fleet.reload_broker():
        print("No broker runs from this folder here. If one runs elsewhere, copy `passwords` to it and send SIGHUP.")
        return
    print("The broker has been told to cut them off.")
    try:
        if devices := [name for name in args.ids if name not in ROLES]:
            erase_statuses(fleet, devices)
    except CascadeError as error:
        print(f"`cascade status` may still list them ({error}); revoke them again once that is fixed.")
