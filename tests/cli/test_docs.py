"""The README and the docs say what works."""

import re
import shlex
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest
from PIL import Image

from cascade_cli.main import COMMANDS, parse
from cascade_cli.processes import Command
from cascade_core.errors import InputError
from tests.support import networks

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def commands(page):
    lines = "".join(blocks(page, "sh")).replace("\\\n", " ")
    lines = re.sub(r" \[-.*\]", "", lines).splitlines()  # optional parts
    found = (shlex.split(line, comments=True) for line in lines if line.startswith("cascade "))
    return [words[1:] for words in found]


def test_the_readme_s_walk_through_runs(tmp_path, monkeypatch, broker):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    Path("model.tflite").write_bytes(networks.model_bytes())
    Path("labels.txt").write_text("\n".join(networks.LABELS))
    Path("photos").mkdir()
    for number, picture in enumerate(networks.pictures(200)[0]):
        Image.fromarray(picture).save(f"photos/{number}.png")
    Image.new("RGB", (640, 480), "blue").save("cat.jpg")

    def here(text):
        return text.replace("mqtt://localhost:1883", broker.url)

    printed = {}
    with ExitStack() as running:
        for words in commands(PAGES[0]):
            if words[0] != "broker":  # the fixture's is on a free port
                command = running.enter_context(Command(*(here(word) for word in words if word != "&")))
                assert command.wait_for("is ready") if "&" in words else command.wait(240) == 0, command.log
                printed[words[0]] = command.lines
        (script,) = blocks(PAGES[0], "python")
        answer = subprocess.run([sys.executable, "-c", here(script)], capture_output=True, text=True, check=True)
    assert len(printed["device"]) == 200 and '"source":"remote"' in "".join(printed["device"])
    assert re.fullmatch(r"blue [\d.]+ (local|remote)\n", answer.stdout)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_documented_commands_parse_and_links_lead_somewhere(page):
    for words in commands(page):
        shell = next((at for at, word in enumerate(words) if word in ("&", "|", ">", "&&")), None)
        if "…" not in words:
            parse(words[:shell])
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]


def test_a_misspelt_option_does_not_parse():
    with pytest.raises(InputError, match="--thresold"):
        parse(["evaluate", "a.cascade", "--data", "photos", "--thresold", "1"])


@pytest.mark.parametrize("name", COMMANDS)
def test_every_command_is_documented(name):
    assert any(f"cascade {name}" in page.read_text() for page in PAGES)
