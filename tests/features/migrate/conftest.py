import json

import pytest
import yaml

from tests.builders import as_yaml, scrapeplan


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    """Runs a command on a stack that has these objects, jobs and settings."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "Pulumi.yaml").write_text("name: demo\n")

    def command(*arguments, objects, jobs=None, text=False, **settings):
        (tmp_path / "app.yaml").write_text(as_yaml(*objects))
        settings["sources"] = [{"path": "app.yaml"}]
        if jobs is not None:
            content = jobs if isinstance(jobs, str) else yaml.safe_dump(jobs, sort_keys=False)
            (tmp_path / "jobs.yaml").write_text(content)
            settings["scrapeConfigs"] = ["jobs.yaml"]
        config = {f"scrapeplan:{key}": value for key, value in settings.items()}
        (tmp_path / "Pulumi.dev.yaml").write_text(json.dumps({"config": config}))
        output = () if text else ("-o", "json")
        code, out, err = scrapeplan(capsys, *arguments, "-s", "dev", *output)
        return code, out + err if text or not out else json.loads(out)

    return command
