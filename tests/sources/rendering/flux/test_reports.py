"""What a report says of the parts that Flux refuses, or that cannot be fetched."""

from tests.builders import rows
from tests.sources.rendering.changes import APP
from tests.sources.rendering.flux.test_rendering import TOP, flux, holder, kustomization, release


@rows("output", text="text", markdown="markdown", annotations="github")
def test_a_refusal_is_shown_once(repo, output):
    repo.change({TOP: kustomization(), "apps/app.yaml": APP, "apps/values.yaml": "((|a: b))"})
    code, out, _ = repo.run("diff", "--base", "main", "-o", output)
    assert (code, out.count("is not applied"), "unknown" in out.lower()) == (1, 1, False), out


@rows(
    "variable",
    from_a_secret_in_the_files=holder("Secret", "VERSION", "1.0.0", "flux-system"),
    from_a_secret_in_the_cluster="",
)
def test_nothing_is_fetched_by_a_value_that_is_not_known(repo, host, variable):
    substitute = "  postBuild: {substituteFrom: [{kind: Secret, name: held}]}"
    source = "{kind: HelmRepository, name: charts}"
    chart = f"chart: {{spec: {{chart: web, version: '${{VERSION}}', sourceRef: {source}}} }}"
    charts = flux("HelmRepository", "charts", f"  url: http://{host.address}", "shop")
    repo.change(
        {TOP: kustomization(substitute) + variable, "apps/web.yaml": charts + release("", chart)}
    )
    code, out, err = repo.run("check", "--gitops", "clusters/prod")
    assert (code, host.requests) == (0, []), out
    assert "its address or version is not known here" in out + err
