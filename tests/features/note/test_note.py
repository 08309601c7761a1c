import pytest

from scrapeplan.features.note import posting
from tests.builders import rows, scrapeplan
from tests.features.note import gitlab
from tests.features.note.gitlab import BOT

MARK = "<!-- scrapeplan -->\n\n"


@pytest.fixture
def server(monkeypatch):
    with gitlab.started() as running:
        for name, value in running.env.items():
            monkeypatch.setenv(name, value)
        monkeypatch.delenv("CI_SERVER_TLS_CA_FILE", raising=False)
        yield running


@pytest.fixture
def note(tmp_path, capsys):
    def run(*reports):
        paths = [tmp_path / f"{i}.md" for i in range(len(reports))]
        for path, report in zip(paths, reports, strict=True):
            path.write_text(report, encoding="utf-8")
        return scrapeplan(capsys, "note", *paths)

    return run


def test_one_note_holds_every_stack_and_is_updated_in_place(server, note):
    others = [(1, f"{MARK}quoted"), (BOT, "from another tool"), *[(1, "chat")] * posting.PAGE_SIZE]
    server.notes += others
    assert note("dev ✓\n", "prod\n") == (0, "", "Posted the note.\n")
    assert server.notes == [*others, (BOT, f"{MARK}dev ✓\n\nprod")]
    server.faults.append((503, {}))
    assert note("mended") == (0, "", "Updated the note.\n")
    assert server.notes == [*others, (BOT, f"{MARK}mended")]


@rows(
    ("reports", "text"),
    quick_action=(["a\n/merge\n  /close"], "a\n\u200b/merge\n  \u200b/close"),
    too_long=(["a", "b" * 10**6, "c"], "a\n\n**2 more did not fit.** See the jobs' logs."),
)
def test_the_text(reports, text):
    assert posting.body(reports) == MARK + text


@rows(
    ("env", "faults", "code", "words"),
    no_merge_request=({"CI_MERGE_REQUEST_IID": ""}, [], 2, "CI_MERGE_REQUEST_IID is not set"),
    no_token=({posting.TOKEN_VARIABLE: ""}, [], 2, "a project access token"),
    two_lines=({posting.TOKEN_VARIABLE: "hunter2\nx"}, [], 2, "no usable token"),
    revoked=({posting.TOKEN_VARIABLE: "hunter2"}, [], 4, "401 to GET /user. Set SCRAPEPLAN"),
    login_page=({}, [(200, "<html>")], 4, "did not answer in JSON"),
    redirect=({}, [(302, "")], 4, "answered 302"),
    other_api=({}, [(200, [])], 4, "does not answer as GitLab"),
)
def test_a_failure_is_explained_without_the_token(
    server, note, monkeypatch, env, faults, code, words
):
    for name, value in env.items():
        monkeypatch.setenv(name, value)
    server.faults += faults
    found, _, said = note("report")
    assert (found, words in said, "hunter2" in said, server.notes) == (code, True, False, [])
