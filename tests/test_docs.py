import re

import pytest

from scrapeplan.pipeline.check_ids import all_checks
from scrapeplan.settings import Settings
from tests.builders import ROOT
from tests.generated_docs import GENERATED, with_real_output

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]


def headings(page):
    text = re.sub(r"(?s)```.*?```", "", page.read_text())
    return re.findall(r"(?m)^#+ (.+)$", text)


@pytest.mark.parametrize("path", GENERATED)
def test_what_comes_from_the_code_is_current(path):
    text = (ROOT / path).read_text()
    assert text == GENERATED[path](text), f"{path} is out of date. Run: make docs"


def test_stale_output_is_replaced():
    page = "```yaml\n# a.yaml\nb: 1\n```\n```console\n$ cat a.yaml\n{}$ seq 5\n{}...\n```\n"
    stale, current = page.format("old\n", "9\n9\n"), page.format("# a.yaml\nb: 1\n", "1\n2\n")
    assert with_real_output(stale) == current


def test_every_check_has_a_section():
    pages = (ROOT / "docs/reference/checks").glob("*.md")
    documented = [title for page in pages for title in headings(page) if "/" in title]
    assert sorted(documented) == sorted(all_checks())


def test_every_setting_has_a_row():
    text = (ROOT / "docs/reference/settings.md").read_text()
    assert [f.alias for f in Settings.model_fields.values() if f"| `{f.alias}` |" not in text] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    def exists(file, anchor):
        target = page.parent / file if file else page
        if not anchor or not target.exists():
            return target.exists()
        slugs = (re.sub(r"[^\w -]", "", title).lower() for title in headings(target))
        return anchor in {slug.replace(" ", "-") for slug in slugs}

    links = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text())
    assert [link for link in links if not exists(*link)] == []
