"""The README, the docs and the examples run as they are written."""

import re
import runpy
import sys
import textwrap
import types
from pathlib import Path

import nbclient
import nbformat
import pytest

from covey.scripts.reference import catalogue, entries, reference

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
CODE = re.compile(r"^( *)```python\n(.*?)^\1```", re.MULTILINE | re.DOTALL)


def each(name, paths):
    return pytest.mark.parametrize(name, paths, ids=[path.name for path in paths])


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["script.py"])


@each("page", [page for page in PAGES if CODE.search(page.read_text("utf-8"))])
def test_the_code_of_a_page_runs(page, monkeypatch):
    text = page.read_text("utf-8")
    monkeypatch.setitem(sys.modules, "__main__", script := types.ModuleType("__main__"))
    for block in CODE.finditer(text):
        before = "\n" * text.count("\n", 0, block.start(2))  # so that a traceback names the page's line
        exec(compile(before + textwrap.dedent(block[2]), page, "exec"), vars(script))


@each("page", PAGES)
def test_links_lead_to_files(page):
    prose = re.sub(r"```.*?```|`[^`]*`", "", page.read_text("utf-8"), flags=re.DOTALL)
    targets = re.findall(r"(?<!\\)\]\((?!\w+:)([^)#\s]+)[^)]*\)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []


@each("example", sorted(ROOT.glob("scripts/examples/*.py")))
def test_an_example_runs(example):
    runpy.run_path(str(example), run_name="__main__")


def test_every_picture_has_its_generator():
    runpy.run_path(str(ROOT / "docs/images/make.py"), run_name="__main__")
    kept = {path.name for path in ROOT.glob("docs/images/*") if path.suffix in (".svg", ".png", ".gif")}
    assert {path.name for path in Path().iterdir()} == kept


def test_the_notebook_runs_and_shows_its_results():
    notebook = nbformat.read(ROOT / "scripts/examples/tour.ipynb", as_version=4)
    nbclient.NotebookClient(notebook, timeout=600).execute()
    shown = {
        kind for cell in notebook.cells for out in cell.get("outputs", ()) for kind in out.get("data", ())
    }
    assert {"image/svg+xml", "image/png", "text/html", "text/markdown"} <= shown


@pytest.mark.parametrize("name", catalogue())
def test_every_block_port_and_parameter_has_a_description(name):
    kind = catalogue()[name]
    assert kind.__doc__
    assert [f"{side} {entry}" for side, entry, _, _, description in entries(kind) if not description] == []


def test_the_block_reference_is_current():
    page = (ROOT / "docs/blocks.md").read_text("utf-8")
    is_current = page == reference(markdown=True) + "\n"
    assert is_current, "run: covey blocks --markdown > docs/blocks.md"
