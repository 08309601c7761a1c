from tests.builders import scrapeplan


def test_prune_asks_pulumi_whether_an_environment_chooses_a_cluster(capsys, tmp_path, monkeypatch):
    """ESC needs Pulumi Cloud, so a script gives the answer of `pulumi config --json`."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "Pulumi.yaml").write_text("name: monitors\n")
    stack = "environment: [prod]\nconfig:\n  scrapeplan:sources: [{cluster: true}]\n"
    (tmp_path / "Pulumi.prod.yaml").write_text(stack)
    pulumi = tmp_path / "pulumi"
    pulumi.write_text("""#!/bin/sh\necho '{"kubernetes:context": {"value": "prod"}}'\n""")
    pulumi.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert scrapeplan(capsys, "prune", "-s", "prod", "--yes") == (
        2,
        "",
        "error: An ESC environment of Pulumi.prod.yaml: kubernetes:context has no effect on "
        "scrapeplan, which would write to the current context instead. Remove it. Choose the "
        "cluster with KUBECONFIG, and pin it with scrapeplan:clusterUid.\n",
    )
