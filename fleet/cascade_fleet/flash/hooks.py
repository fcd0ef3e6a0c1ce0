"""Adds the installer to what a Raspberry Pi runs at its first boot, and keeps everything that is there."""

import json
import re

import yaml

from cascade_core.errors import InputError
from cascade_fleet.flash.installer import FOLDER

_SCRIPT = f"/boot/firmware/{FOLDER}/install.sh"
COMMAND = f"test ! -e {_SCRIPT} || sh {_SCRIPT} --first-boot"

_RUN_FIRSTRUN = (
    "systemd.run=/boot/firmware/firstrun.sh systemd.run_success_action=reboot systemd.unit=kernel-command-line.target"
)
_BARE_FIRSTRUN = """\
#!/bin/sh
rm -f /boot/firmware/firstrun.sh
sed -i 's| systemd.run.*||' /boot/firmware/cmdline.txt
exit 0
"""


def edits(cmdline: str, firstrun: str | None, user_data: str | None) -> dict[str, str]:
    """The new text of each file to write, in the order in which to write them. None stands for an absent file."""
    changed = {}
    if user_data is not None:
        changed["user-data"] = _with_runcmd(user_data)
    if firstrun is not None or user_data is None:
        changed["firstrun.sh"] = _with_command(firstrun or _BARE_FIRSTRUN)
        if "systemd.run=" not in cmdline:
            changed["cmdline.txt"] = f"{cmdline.strip()} {_RUN_FIRSTRUN}\n"
        elif not re.search(r"systemd\.run=/boot/(firmware/)?firstrun\.sh", cmdline):
            raise InputError("cmdline.txt runs a first-boot script other than firstrun.sh; use --output and call that")
    return changed


def _with_command(script: str) -> str:
    if COMMAND in script:
        return script
    # After the Imager's own steps, so that SSH works whatever happens, and before the script removes itself,
    # so that a power cut means another try. The line must not fail: the Pi would then stop instead of rebooting.
    end = re.search(r"^rm -f /boot/(firmware/)?firstrun\.sh", script, re.MULTILINE)
    at = end.start() if end else script.find("\n") + 1
    return f"{script[:at]}{COMMAND} || true\n{script[at:]}"


def _with_runcmd(text: str) -> str:
    if not text.startswith("#cloud-config"):
        raise InputError("the card's user-data does not start with #cloud-config; image it again, or use --output")
    try:
        config = yaml.safe_load(text) or {}
    except yaml.YAMLError as error:
        cause = " ".join(str(getattr(error, "problem", "") or "").split())
        raise InputError(f"the card's user-data is not valid YAML ({cause}); correct it, or image it again") from None
    if not isinstance(config, dict) or not isinstance(commands := config.get("runcmd") or [], list):
        raise InputError("the card's user-data is not a mapping with a list as runcmd; correct it, or image it again")
    if COMMAND in commands:
        return text
    wanted = {**config, "runcmd": [*commands, COMMAND]}
    # Editing the text keeps the comments. A layout that defeats the edit is written out afresh.
    item = f"- {json.dumps(COMMAND)}\n"
    text = text.removesuffix("\n") + "\n"
    block = re.search(r"^runcmd:.*\n(?:\s*#.*\n|\s*\n)*( *)- .*\n(?:[ #-].*\n|\n)*", text, re.MULTILINE)
    edited = f"{text[: block.end()]}{block[1]}{item}{text[block.end() :]}" if block else f"{text}runcmd:\n  {item}"
    try:
        if bool(block) == ("runcmd" in config) and yaml.safe_load(edited) == wanted:
            return edited
    except yaml.YAMLError:
        pass
    return "#cloud-config\n" + yaml.safe_dump(wanted, sort_keys=False, allow_unicode=True)
