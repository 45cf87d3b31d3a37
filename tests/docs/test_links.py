"""Links lead somewhere, and every page can be found."""

import re

import pytest

from tests.docs.pages import PAGES, ROOT, anchors_of, prose_of


def links_of(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose_of(page)):
        yield ((ROOT / page).parent / target).resolve() if target else ROOT / page, anchor


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    for target, anchor in links_of(page):
        assert target.exists()
        assert not anchor or anchor in anchors_of(target), target


def test_every_page_is_linked_from_another():
    linked = {target for page in PAGES for target, _ in links_of(page) if target != ROOT / page}
    assert [page for page in PAGES[1:] if ROOT / page not in linked] == []


def test_pages_that_the_code_names_exist():
    files = [
        *ROOT.glob("dlstore/**/*.py"),
        *ROOT.glob("csrc/**/*.[ch]"),
        *ROOT.glob("examples/*.py"),
    ]
    named = {
        page for file in files for page in re.findall(r"docs/\w+\.md", file.read_text("utf-8"))
    }
    assert named
    assert named <= set(PAGES)
