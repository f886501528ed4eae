"""What the manual points at exists: files, headings and make targets."""

import re

import pytest

from support import ROOT

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("examples/*.md"), *ROOT.glob("tests/*/*.md")])
BLOCK = re.compile(r"^```.*?^```", re.S | re.M)


def anchors(page):
    """As GitHub makes them from headings."""
    headings = re.findall(r"^#+ (.*)", BLOCK.sub("", page.read_text()), re.M)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def broken_links(page):
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", BLOCK.sub("", page.read_text())):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            yield link


def test_a_missing_file_or_heading_is_noticed(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("# A `b`, c\n[1](#a-b-c) [2](page.md#a-b-c) [3](#d) [4](other.md)\n```sh\n# d\n```\n")
    assert list(broken_links(page)) == ["#d", "other.md"]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    assert list(broken_links(page)) == []


def test_the_readme_lists_every_page():
    linked = set(re.findall(r"\]\(docs/([^)#]+\.md)\)", (ROOT / "README.md").read_text()))
    assert linked == {page.name for page in ROOT.glob("docs/*.md")}


def test_make_has_the_targets_that_the_manual_names():
    rules = "".join(file.read_text() for file in (ROOT / "Makefile", *ROOT.glob("mk/*.mk")))
    targets = "|".join(" ".join(re.findall(r"^([a-z][a-z0-9 %-]*):", rules, re.M)).replace("%", ".*").split())
    text = "".join(page.read_text() for page in PAGES)
    code = "\n".join([*BLOCK.findall(text), *re.findall(r"`([^`]+)`", BLOCK.sub("", text))])
    named = set(" ".join(re.findall(r"^make((?: [a-z][a-z0-9-]*)+)", code, re.M)).split())
    assert "demo" in named and {name for name in named if not re.fullmatch(targets, name)} == set()
