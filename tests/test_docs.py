"""The examples in the README and the manual run, and their links lead somewhere."""

import re
from pathlib import Path

import pytest

import lanewise as lw

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
EXAMPLE = re.compile(r"^```python\n(.*?)^```", re.S | re.M)


@pytest.mark.parametrize("page", [page for page in PAGES if EXAMPLE.search(page.read_text())], ids=lambda p: p.name)
def test_the_examples_run(page, tmp_path, monkeypatch, set_threads):
    monkeypatch.chdir(tmp_path)
    text, names = page.read_text(), {"__name__": "__main__"}
    for example in EXAMPLE.finditer(text):
        exec(compile("\n" * text.count("\n", 0, example.start(1)) + example[1], page, "exec"), names)
    assert len(names) > 2


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", re.sub(r"^```.*?^```", "", page.read_text(), flags=re.S | re.M), re.M)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!https?:)([\w./-]*)#?([\w-]*)\)", page.read_text()):
        linked = page.parent / name if name else page
        assert linked.exists() and (not anchor or anchor in anchors_of(linked)), f"{name}#{anchor}"


def test_every_public_name_is_in_the_manual():
    words = set(re.findall(r"\w+", "".join(page.read_text() for page in PAGES)))
    assert set(lw.__all__) <= words
