"""Runs the scripts of a GitLab job as a runner would, less those that install programs."""

import subprocess

import yaml


class _Loader(yaml.SafeLoader):
    pass


_Loader.add_constructor("!reference", lambda loader, node: tuple(loader.construct_sequence(node)))


def parsed(text):
    """A `!reference` is a tuple."""
    return yaml.load(text, _Loader)


def jobs(folder, path=".gitlab-ci.yml"):
    """Each job of a pipeline's file, with `include`, `extends` and `!reference` resolved."""
    own = parsed((folder / path).read_text())
    included = (parsed((folder / each["local"]).read_text()) for each in own.get("include", ()))
    known = {name: job for each in (*included, own) for name, job in each.items()}

    def resolved(job):
        base = resolved(known[job["extends"]]) if "extends" in job else {}
        merged = base | job | {"variables": base.get("variables", {}) | job.get("variables", {})}
        lines = merged.get("before_script", ())
        nested = (known[e[0]][e[1]] if isinstance(e, tuple) else [e] for e in lines)
        return merged | {"before_script": [line for each in nested for line in each]}

    return {
        name: resolved(job)
        for name, job in known.items()
        if name not in ("include", "stages", "workflow") and not name.startswith(".")
    }


def run(job, folder, env, prelude=""):
    """Returns the exit code and the log."""

    def shell(lines):
        kept = (each for each in lines if "pip install" not in each and "curl -fsSL" not in each)
        return subprocess.run(
            ["bash", "-eo", "pipefail", "-c", "\n".join([prelude, *kept])],
            cwd=folder,
            env=env | job["variables"],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=600,
        )

    done = shell([*job["before_script"], *job["script"]])
    return done.returncode, done.stdout + shell(job.get("after_script", ())).stdout
