"""`pulumi up` and `prune` with sources that are rendered."""

from tests.builders import as_yaml, deployment

ASK = {"scrapeplan/endpoints": "[{port: 9102}]"}
# A repository on disk is never read, so this part stays unknown with no network.
REMOTE = "file:///other//apps"


def test_an_overlay_is_applied_and_nothing_goes_while_a_part_is_unknown(project, ns):
    def overlay(*resources):
        text = f"namespace: {ns}\nnamePrefix: prod-\nresources: [{', '.join(resources)}]\n"
        (project.folder / "sources/kustomization.yaml").write_text(text)

    def monitors():
        return sorted(key.split("-")[1] for key in project.live(kinds="servicemonitors"))

    for name in ("web", "cart", "shop"):
        project.write(deployment(name, ASK), file=f"{name}.yaml")
    overlay("web.yaml", "cart.yaml")
    (project.folder / "built.yaml").write_text(project.run("kustomize", "build", "sources").stdout)
    project.configure(sources=[{"path": "built.yaml"}])
    from_output = project.wanted()
    project.configure(sources=[{"kustomize": "sources"}])
    project.up()
    assert (project.actual(), monitors()) == (from_output, ["cart", "web"])
    before = project.versions()

    # Pulumi runs a command with no flag, and prune only with one.
    (project.folder / "more.txt").write_text(as_yaml(deployment("x-api", ASK, namespace=ns)))
    command = {"command": "cat more.txt"}
    overlay("web.yaml", "shop.yaml", REMOTE)
    project.configure(sources=[{"kustomize": "sources"}, command])
    run = project.up()
    assert monitors() == ["api", "cart", "shop", "web"]
    assert project.versions().items() >= before.items()
    assert f"{REMOTE} is not rendered" in run.said
    assert "deletes nothing" in run.said
    refused = project.scrapeplan("prune", "-s", "dev", "--yes", "--allow-commands")
    assert (refused.code, REMOTE in refused.stderr) == (1, True)

    project.configure(sources=[{"kustomize": "sources", "skip": [REMOTE]}, command])
    assert "--allow-commands" in project.scrapeplan("prune", "-s", "dev", "--yes").stderr
    project.up()
    assert monitors() == ["api", "shop", "web"]
