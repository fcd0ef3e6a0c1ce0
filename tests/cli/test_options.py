import argparse
import subprocess
import sys
from pathlib import Path

import pytest

from cascade_cli import options
from cascade_cli.commands import worker
from cascade_core.errors import InputError


@pytest.fixture
def parse(tmp_path):
    def parse(text, *words, **environ):
        (tmp_path / "options.yaml").write_text(text)
        parser = argparse.ArgumentParser()
        worker.add_arguments(parser)
        args = parser.parse_args(["--config", str(tmp_path / "options.yaml"), *words])
        options.resolve(args, environ)
        return args

    return parse


def test_a_flag_wins_over_a_variable_and_that_over_the_file(parse):
    args = parse("id: file\npool: file\nprefix: file\n", "--id", "flag", CASCADE_ID="env", CASCADE_POOL="env")
    assert (args.id, args.pool, args.prefix, args.keepalive) == ("flag", "env", "file", 30)


def test_values_stay_text_and_paths_are_beside_the_file(parse, tmp_path):
    args = parse("\ufeffid: 007\r\nusername: u\r\npassword: no\r\nbundles: [a.cascade]\r\nsource: for-a-device\r\n")
    assert (args.id, args.password, args.bundles) == ("007", "no", [tmp_path / "a.cascade"])


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("\n", "is empty"),
        ("brokr: x", "did you mean broker"),
        ("threads: many", "whole number"),
        ("tier: 3", "one of 1, 2"),
        ("id: a\nid: b", "again"),
        ("broker: {host: a}", "nested"),
        ("id: [a, b]", "give one value"),
        ("version: 2", "upgrade"),
        ("password:hunter2", "a space after the colon"),
        ("password: 'hunter2", "not valid YAML"),
        ("a: " + "[" * 100_000, "not valid YAML"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_file_names_the_cause_and_no_secret(parse, text, complaint):
    with pytest.raises(InputError, match=complaint) as caught:
        parse(text)
    assert "hunter2" not in str(caught.value)


def test_a_misspelt_key_is_explained_on_a_base_install(tmp_path):
    commands = Path(worker.__file__).parent.glob("*.py")
    assert {path.stem for path in commands if "add_option" in path.read_text()} == set(options.COMMANDS_WITH_OPTIONS)
    (tmp_path / "a.yaml").write_text("sorce: x\n")
    code = "import sys; from cascade_cli.main import *; sys.modules.update(dict.fromkeys(EXTRAS)); main()"
    command = [sys.executable, "-c", code, "worker", "--config", tmp_path / "a.yaml"]
    assert "did you mean source?" in subprocess.run(command, capture_output=True, text=True).stderr


def test_the_upstream_broker_gets_none_of_the_first_brokers_login(tmp_path, monkeypatch):
    monkeypatch.setenv("CASCADE_USERNAME", "near")
    monkeypatch.setenv("CASCADE_PASSWORD", "secret")
    plain = options.other_broker(["mqtt://far"], None, "acme")
    assert (plain.addresses[0].username, plain.addresses[0].password, plain.topics.prefix) == (None, None, "acme")
    (tmp_path / "far.yaml").write_text("broker: mqtt://far\nusername: edge\npassword: other\nid: edge\n")
    [address] = options.other_broker(None, tmp_path / "far.yaml", "acme").addresses
    assert (address.host, address.username, address.password) == ("far", "edge", "other")
