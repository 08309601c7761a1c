"""How a report words what Flux refuses."""

from tests.builders import rows
from tests.sources.rendering.changes import APP
from tests.sources.rendering.test_flux import TOP, kustomization


@rows("output", text="text", markdown="markdown", annotations="github")
def test_a_refusal_is_shown_once(repo, output):
    repo.change({TOP: kustomization(), "apps/app.yaml": APP, "apps/values.yaml": "((|a: b))"})
    code, out, _ = repo.run("diff", "--base", "main", "-o", output)
    assert (code, out.count("is not applied"), "unknown" in out.lower()) == (1, 1, False), out
