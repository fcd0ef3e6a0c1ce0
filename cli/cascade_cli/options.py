"""Options that come from a flag, else a `CASCADE_*` variable, else the `--config` YAML file, else their default."""

import argparse
import difflib
import importlib
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cascade_broker.settings import DEFAULT_URL, MAX_MESSAGE_BYTES, BrokerSettings
from cascade_core.errors import InputError
from cascade_core.files import read_text

COMMANDS_WITH_OPTIONS = ("device", "worker", "dashboard", "doctor", "fleet", "flash")
"""Those that call `add_option`. They must import no extra until they run, since any of them may read a file's keys."""

_BOOLEANS = {"true": True, "yes": True, "on": True, "1": True, "false": False, "no": False, "off": False, "0": False}
_NOT_FLAGS = ("version", "password")
_MAX_CONFIG_BYTES = 256 << 10


@dataclass(frozen=True)
class _Option:
    action: argparse.Action
    default: Any
    many: bool

    def read(self, texts: list[str], origin: str, folder: Path) -> Any:
        """Convert what a variable or the file gave, just as argparse would the flag."""
        values = [self._convert(text, origin, folder) for text in texts]
        if not self.many and len(values) != 1:
            raise InputError(f"{origin} is a list; give one value")
        return values if self.many else values[0]

    def _convert(self, text: str, origin: str, folder: Path) -> Any:
        if self.action.nargs == 0:
            if text.lower() not in _BOOLEANS:
                raise InputError(f"{origin} is {text[:80]!r}; give true or false")
            return _BOOLEANS[text.lower()]
        try:
            value: Any = self.action.type(text) if callable(self.action.type) else text
        except (ValueError, argparse.ArgumentTypeError) as error:
            remedies: dict[object, str] = {int: "give a whole number", float: "give a number such as 0.5"}
            raise InputError(f"{origin} is {text[:80]!r}; {remedies.get(self.action.type, error)}") from None
        if self.action.choices and value not in self.action.choices:
            raise InputError(f"{origin} is {text[:80]!r}; give one of {', '.join(map(str, self.action.choices))}")
        is_path = isinstance(value, Path) or (self.action.type is _path_or_pem and "-----BEGIN" not in text)
        return folder / Path(value).expanduser() if is_path else value


def _path_or_pem(text: str) -> str:
    return text


def add_option(parser: argparse.ArgumentParser, *names: str, **keywords: Any) -> None:
    """As `parser.add_argument`. `--timeout-ms` can then be given as CASCADE_TIMEOUT_MS or `timeout_ms:` too."""
    default = keywords.pop("default", False if keywords.get("action") == "store_true" else None)
    if "help" in keywords:
        keywords["help"] = keywords["help"].replace("%(default)s", str(default))
    action = parser.add_argument(*names, default=None, **keywords)
    many = keywords.get("action") == "append" or action.nargs in ("*", "+")
    parser.set_defaults(_options=[*(parser.get_default("_options") or []), _Option(action, default, many)])


def add_connection_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--config",
        type=Path,
        metavar="FILE",
        help="a YAML file of options (such as `broker:`, `password:`); CASCADE_* variables and flags win over it",
    )
    add_option(
        parser,
        "--broker",
        action="append",
        metavar="URL",
        help=f"mqtt[s]://[user:password@]host[:port]; give several to fail over (default: {DEFAULT_URL})",
    )
    add_option(parser, "--username", metavar="NAME", help="the user name at the broker")
    add_option(parser, "--password-file", type=Path, metavar="FILE", help="holds the password; or set CASCADE_PASSWORD")
    add_option(parser, "--ca", type=_path_or_pem, metavar="FILE", help="the CA to trust (default: the system's)")
    add_option(parser, "--cert", type=Path, metavar="FILE", help="a client certificate")
    add_option(parser, "--key", type=Path, metavar="FILE", help="the client certificate's private key")
    add_option(parser, "--prefix", default="cascade", help="the root of all topics (default: %(default)s)")
    add_option(parser, "--keepalive", type=int, default=30, metavar="S", help="seconds between pings (default: 30)")
    add_option(
        parser,
        "--max-message-bytes",
        type=int,
        default=MAX_MESSAGE_BYTES,
        metavar="N",
        help="the largest payload that the broker takes (default: %(default)s)",
    )


def _read_file(path: Path) -> dict[str, list[str]]:
    """Values stay text until their option converts them, so that `id: 007` and `password: no` mean what they say."""
    import yaml

    text = read_text(path, _MAX_CONFIG_BYTES)
    if not text.strip():
        raise InputError(f"{path} is empty; copy it again, or leave out --config")
    try:
        root = yaml.compose(text, yaml.SafeLoader)
    except (yaml.YAMLError, RecursionError) as error:
        # The parser's own message quotes the line, which may hold the password.
        mark = getattr(error, "problem_mark", None)
        where = f" near line {mark.line + 1}" if mark else ""
        raise InputError(
            f"{path} is not valid YAML{where}; write one `key: value` a line, indent with spaces, and quote odd values"
        ) from None
    if root is not None and not isinstance(root, yaml.MappingNode):
        raise InputError(f"{path} holds no options; write one `key: value` a line, with a space after the colon")
    values: dict[str, list[str]] = {}
    for name, node in root.value if root else []:
        where = f"line {name.start_mark.line + 1} of {path}"
        items = node.value if isinstance(node, yaml.SequenceNode) else [node]
        if not all(isinstance(item, yaml.ScalarNode) for item in [name, *items]):
            raise InputError(f"{where} is nested; give each option one value or a plain list")
        key = name.value.lower().replace("-", "_")
        if key in values:
            raise InputError(f"{where} sets {key!r} again; keep one")
        values[key] = [item.value for item in items if not item.tag.endswith(":null")]
    if values.get("version", ["1"]) != ["1"]:
        raise InputError(f"{path} is not of version 1; upgrade cascade-mqtt, or correct its `version`")
    return values


def _keys_of(parser: argparse.ArgumentParser) -> set[str]:
    keys = {option.action.dest for option in parser.get_default("_options") or []}
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            keys.update(*map(_keys_of, action.choices.values()))
    return keys


def _refuse_unknown(keys: set[str], path: Path) -> None:
    """One file serves several commands, so a key is only wrong if none of them knows it."""
    known = set(_NOT_FLAGS)
    for command in COMMANDS_WITH_OPTIONS:
        if keys <= known:
            return
        parser = argparse.ArgumentParser()
        importlib.import_module(f"cascade_cli.commands.{command}").add_arguments(parser)
        known |= _keys_of(parser)
    for key in sorted(keys - known):
        close = difflib.get_close_matches(key, known, 1)
        # Only the first word is shown: in `password abc: d` the rest is a secret.
        shown = key.replace(":", " ").replace("=", " ").partition(" ")[0][:80]
        remedy = f"did you mean {close[0]}?" if close else "remove it, or see --help for the options"
        raise InputError(f"{path} has the unknown key {shown!r}; {remedy}")


def resolve(args: argparse.Namespace, environ: Mapping[str, str] = os.environ) -> None:
    """Fill in the options that no flag gave. Paths in the file are relative to the file."""
    path = getattr(args, "config", None) or Path(environ.get("CASCADE_CONFIG", ""))
    file = _read_file(path) if path.name else {}
    options: list[_Option] = args._options
    _refuse_unknown(set(file) - {option.action.dest for option in options}, path)
    password_flag = getattr(args, "password_file", None)
    for option in options:
        key = option.action.dest
        if getattr(args, key) not in (None, []):
            continue
        variable = f"CASCADE_{key.upper()}"
        if environ.get(variable):
            value = option.read([environ[variable]], variable, Path())
        elif file.get(key):
            value = option.read(file[key], f"`{key}` in {path}", path.parent)
        else:
            value = [] if option.default is None and option.action.nargs == "*" else option.default
        setattr(args, key, value)
    if len(file.get("password", [])) > 1:
        raise InputError(f"`password` in {path} reads as a list; put it in quotes")
    if environ.get("CASCADE_PASSWORD") and not password_flag:
        args.password = environ["CASCADE_PASSWORD"]
    elif getattr(args, "password_file", None):
        args.password = read_text(args.password_file, 4096).strip()
        if not args.password:
            raise InputError(f"{args.password_file} is empty; write the password in it")
    else:
        args.password = "".join(file.get("password", [])) or None


def broker_settings(args: argparse.Namespace) -> BrokerSettings:
    """The settings that the connection options describe. Call `resolve` first."""
    return BrokerSettings.parse(
        args.broker or DEFAULT_URL,
        username=args.username,
        password=args.password,
        ca=args.ca,
        cert=args.cert,
        key=args.key,
        prefix=args.prefix,
        keepalive=args.keepalive,
        max_message_bytes=args.max_message_bytes,
    )


def other_broker(urls: list[str] | None, config: Path | None, prefix: str) -> BrokerSettings | None:
    """A second broker's settings, if any. It inherits only the prefix: the first's login must not be sent to it."""
    if not urls and not config:
        return None
    parser = argparse.ArgumentParser()
    add_connection_options(parser)
    args = parser.parse_args([], argparse.Namespace(broker=urls, config=config, prefix=None if config else prefix))
    resolve(args, {})
    return broker_settings(args)
