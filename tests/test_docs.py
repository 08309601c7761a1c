import re
import shutil
from pathlib import Path

import pytest

from scrapeplan.findings.catalog import all_checks
from scrapeplan.settings import Settings
from tests.builders import ROOT, scrapeplan

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def headings(page):
    text = re.sub(r"(?s)```.*?```", "", page.read_text())
    return re.findall(r"(?m)^#+ (.+)$", text)


def test_the_readme_shows_a_real_report(capsys, tmp_path, monkeypatch):
    for tree in ("main", "branch"):
        shutil.copytree(ROOT / "stacks", tmp_path / tree / "stacks")
        shutil.copy(ROOT / "Pulumi.yaml", tmp_path / tree)
    monkeypatch.chdir(tmp_path / "branch")
    shop = Path("stacks/workloads/shop.yaml")
    shop.write_text(shop.read_text().replace("name: metrics,", "name: http-metrics,", 1))
    shown = re.search(r"(?s)--base main\n(.*?)\.\.\.\n", PAGES[0].read_text())[1]
    assert scrapeplan(capsys, "diff", "-s", "prod", "--base", "../main")[1][: len(shown)] == shown


def test_every_check_has_a_section():
    pages = (ROOT / "docs/checks").glob("*.md")
    documented = [title for page in pages for title in headings(page) if "/" in title]
    assert sorted(documented) == sorted(all_checks())


def test_every_setting_has_a_row():
    text = (ROOT / "docs/settings.md").read_text()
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
