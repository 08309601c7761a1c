"""Runs the shell steps of a GitHub Actions job as a runner would. Other actions are left out."""

import os
import re
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

import yaml


@dataclass
class Job:
    # The step that failed, with its exit code.
    failure: tuple[str, int] | None
    log: str
    outputs: dict[str, str]
    summary: str
    # What the commenting action was given to post.
    comment: str | None


class Runner:
    """Jobs share a workspace, so scrapeplan is installed for the first alone."""

    def __init__(self, workspace, env):
        self.workspace, self.env = workspace, env
        self.ran = set()

    def run(self, workflow_name, job_name, context):
        """`context` has the value of each `${{ }}` that the job's shell steps depend on."""
        workflow = self._read(f".github/workflows/{workflow_name}.yml")
        job = workflow["jobs"][job_name]
        temp = Path(tempfile.mkdtemp(dir=self.workspace.parent))
        context = context | {"runner.temp": str(temp)}
        files = {f"GITHUB_{n}": temp / n for n in ("ENV", "PATH", "OUTPUT", "STEP_SUMMARY")}
        for file in files.values():
            file.touch()
        env = self.env | {name: str(file) for name, file in files.items()}
        env |= {"RUNNER_TEMP": str(temp)} | _filled(workflow.get("env"), context)
        env |= _filled(job.get("env"), context)
        failure, log, comment = None, "", None
        for step, scope in self._steps(job["steps"], context):
            if "sticky-pull-request-comment" in step.get("uses", ""):
                report = Path(_filled(step["with"], scope)["path"])
                comment = report.read_text() if report.exists() else None
            elif "run" in step and not failure:
                done = self._shell(step, scope, env, files)
                log += done.stdout
                failure = (step["name"], done.returncode) if done.returncode else None
        summary = files["GITHUB_STEP_SUMMARY"].read_text()
        return Job(failure, log, _assignments(files["GITHUB_OUTPUT"]), summary, comment)

    def shell_steps(self):
        """The name of every shell step in the project."""
        texts = [file.read_text() for file in (self.workspace / ".github").rglob("*.yml")]
        holders = (
            holder
            for each in map(yaml.safe_load, texts)
            for holder in [each.get("runs", {}), *each.get("jobs", {}).values()]
        )
        return {step["name"] for e in holders for step in e.get("steps", ()) if "run" in step}

    def _shell(self, step, scope, env, files):
        script = step["run"]
        if step["name"] in self.ran and step["name"] == "Install scrapeplan":
            script = script.splitlines()[-1]
        self.ran.add(step["name"])
        path = os.pathsep.join([*files["GITHUB_PATH"].read_text().splitlines(), env["PATH"]])
        added = _assignments(files["GITHUB_ENV"]) | _filled(step.get("env"), scope)
        return subprocess.run(
            ["bash", "-e", "-c", script],
            cwd=self.workspace,
            env=env | added | {"PATH": path},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=600,
        )

    def _steps(self, steps, context):
        for step in steps:
            if not step.get("uses", "").startswith("./"):
                yield step, context
                continue
            action = self._read(f"{step['uses']}/action.yml")
            defaults = {name: about["default"] for name, about in action["inputs"].items()}
            given = defaults | _filled(step.get("with"), context)
            inputs = {f"inputs.{name}": value for name, value in given.items()}
            for inner in action["runs"]["steps"]:
                if "if" not in inner or inputs.get(inner["if"].removesuffix(" != ''")):
                    yield inner, inputs

    def _read(self, path):
        return yaml.safe_load((self.workspace / path).read_text())


def _filled(mapping, context):
    return {
        name: re.sub(r"\$\{\{ (.+?) \}\}", lambda found: context[found[1]], value)
        for name, value in (mapping or {}).items()
    }


def _assignments(file):
    return dict(line.split("=", 1) for line in file.read_text().splitlines())
