"""What the review's workflow needs in order to preview a repository's Pulumi programs."""

import json
import re
import shlex
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from textwrap import indent

from scrapeplan.features.init.pipelines import CiService
from scrapeplan.inventory.resources import Json, as_text
from scrapeplan.sources import git, settings_file
from scrapeplan.sources.rendering.discovery.pulumi_programs import Project, Projects
from scrapeplan.sources.rendering.records import RenderError, mapping
from scrapeplan.sources.rendering.repository import Repository, folders_above

# The name that `pulumi new` suggests.
_DEFAULT_STACK = "dev"
# A workflow could not hold any other name of a folder as plain text.
_PLAIN_FOLDER = re.compile(r"[\w./@+ -]+")
# What a state backend or a secrets provider needs, by the scheme of its URL.
_SECRETS = {
    ("", "http", "https"): ("PULUMI_ACCESS_TOKEN",),
    ("passphrase",): ("PULUMI_CONFIG_PASSPHRASE",),
    ("s3", "awskms"): ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_REGION"),
    ("gs", "gcpkms"): ("GOOGLE_CREDENTIALS",),
    ("azblob",): ("AZURE_STORAGE_ACCOUNT", "AZURE_STORAGE_KEY"),
    ("azurekeyvault",): ("AZURE_TENANT_ID", "AZURE_CLIENT_ID", "AZURE_CLIENT_SECRET"),
    ("hashivault",): ("VAULT_SERVER_URL", "VAULT_SERVER_TOKEN"),
}
# Each package manager that a runner may lack, with its runtime, lock file and installation.
_PACKAGE_MANAGERS = {
    "uv": ("python", "uv.lock", "pip install --quiet uv"),
    "poetry": ("python", "poetry.lock", "pip install --quiet poetry"),
    "yarn": ("nodejs", "yarn.lock", "npm install --global --force yarn"),
    "pnpm": ("nodejs", "pnpm-lock.yaml", "npm install --global pnpm"),
    "bun": ("nodejs", "bun.lock", "npm install --global bun"),
}
_APT = "apt-get update -qq && apt-get install -qq --yes"
# GitHub's runners have every runtime, and the Python image has only Python.
_GITLAB_RUNTIMES = {
    "nodejs": f"{_APT} npm",
    "bun": f"{_APT} npm",
    "go": f"{_APT} golang",
    "java": f"{_APT} default-jdk-headless maven",
    "dotnet": "curl -fsSL https://dot.net/v1/dotnet-install.sh | bash -s -- --install-dir "
    "/usr/local/bin",
}
_INSTALL = """\
# The programs get a Python of their own, so their packages cannot replace scrapeplan's.
python -m venv "{venv}"
export PATH="{venv}/bin:$PATH"
{package_managers}# These are the programs in .scrapeplan.yaml. Keep the two lists alike.
{programs}"""
_GITHUB_SETUP = """
      # A fork's code is never installed or run, and its job gets no secret.
      - uses: pulumi/actions@v7
        if: env.UNTRUSTED == ''
        with:
          pulumi-version: 3.277.0
      - name: Install the programs' dependencies
        if: env.UNTRUSTED == ''
        run: |
{install}
          echo "$RUNNER_TEMP/programs/bin" >> "$GITHUB_PATH"
      - name: Write the kubeconfig
        if: env.UNTRUSTED == ''
        env:
          CONTENT: ${{{{ secrets.KUBECONFIG }}}}
        run: |
          umask 077
          printf '%s\\n' "$CONTENT" > "$RUNNER_TEMP/kubeconfig"
          echo "KUBECONFIG=$RUNNER_TEMP/kubeconfig" >> "$GITHUB_ENV"
      # Log in to your cloud here, if a program or the kubeconfig needs it."""
_GITLAB_SETUP = """
    # A fork's code is never installed or run.
    - |
      if [ "$CI_MERGE_REQUEST_SOURCE_PROJECT_ID" = "$CI_MERGE_REQUEST_PROJECT_ID" ]; then
        curl -fsSL https://get.pulumi.com | sh -s -- --version 3.277.0 --no-edit-path
        export PATH="$PATH:$HOME/.pulumi/bin"
{install}
        # Log in to your cloud here, if a program or the kubeconfig needs it.
      else
        unset {secrets}
      fi"""


@dataclass(frozen=True, slots=True)
class Program:
    """A Pulumi program that pull requests will preview."""

    # From the repository's root.
    folder: str
    stacks: tuple[str, ...]
    # Neither the settings nor a stack's file names a stack.
    is_stack_guessed: bool
    runtime: str
    package_managers: frozenset[str]
    # The schemes of the URLs of its backend and its stacks' secrets providers. An empty one
    # stands for a backend that Pulumi.yaml does not name.
    schemes: frozenset[str]


def find(folder: Path) -> list[Program]:
    """Returns the programs that the settings list, or else each with its likeliest stack."""
    if not folder.is_dir():
        return []
    repository = Repository(git.root(folder) or folder.resolve())
    settings = settings_file.in_folder(repository.folder)
    return [
        _program(repository, project, settings.pulumi.get(project.folder))
        for project in Projects(settings, repository, repository).by_folder.values()
        if project.pulumi_yaml and _PLAIN_FOLDER.fullmatch(project.folder)
        if project.folder in settings.pulumi or not settings.pulumi
    ]


def _program(repository: Repository, project: Project, listed: tuple[str, ...] | None) -> Program:
    stacks = listed or (project.likeliest_stack or _DEFAULT_STACK,)
    runtime = mapping(project.pulumi_yaml).get("runtime")
    language = as_text(mapping(runtime).get("name", runtime))
    chosen = [language, *mapping(runtime, "options").values()]
    # Pulumi also goes by a lock file in the program's folder or above it.
    folders = [
        repository.folder / above for above in folders_above(f"{project.folder}/Pulumi.yaml")
    ]
    managers = {
        name
        for name, (its_language, lock_file, _) in _PACKAGE_MANAGERS.items()
        if name in chosen
        or (language == its_language and any((above / lock_file).exists() for above in folders))
    }
    urls = [as_text(mapping(project.pulumi_yaml, "backend").get("url"))]
    for config in _stack_configs(repository, project, stacks):
        urls.append(as_text(config.get("secretsprovider")) or "passphrase")
    schemes = {url.partition(":")[0] for url in urls}
    is_guessed = not (listed or project.likeliest_stack)
    return Program(
        project.folder, stacks, is_guessed, language, frozenset(managers), frozenset(schemes)
    )


def _stack_configs(
    repository: Repository, project: Project, stacks: Sequence[str]
) -> Iterator[Json]:
    """Yields the content of each stack's file, which is empty if there is none to read."""
    paths = {stack: path for path, stack in project.stack_files.items()}
    for stack in stacks:
        config: Json = {}
        with suppress(RenderError, KeyError):
            config = repository.mapping(paths[stack.rpartition("/")[2]])
        yield config


def settings_text(programs: Sequence[Program]) -> str:
    """Returns the lines of `.scrapeplan.yaml` that list the programs."""
    lines = ["# The stacks that a review previews, by their program's folder.", "pulumi:"]
    for program in programs:
        remark = "  # A guess: it has no stack file." if program.is_stack_guessed else ""
        lines.append(f"  {json.dumps(program.folder)}: {json.dumps(program.stacks)}{remark}")
    return "\n".join(lines) + "\n"


def secrets(programs: Sequence[Program]) -> list[str]:
    """Returns the names of the CI secrets that the previews need."""
    schemes = {scheme for program in programs for scheme in program.schemes}
    needed = (names for known, names in _SECRETS.items() if not schemes.isdisjoint(known))
    return ["KUBECONFIG", *(name for names in needed for name in names)]


def requirements(programs: Sequence[Program], service: CiService) -> list[str]:
    """Returns sentences on the secrets and variables to set."""
    kind = "secrets" if service == "github" else "CI/CD variables"
    form = "the content of a kubeconfig" if service == "github" else "of the type File"
    sentences = [
        f"The previews need these {kind}: {', '.join(secrets(programs))}.",
        f"KUBECONFIG is {form}. Read-only rights are enough, there and for the state.",
    ]
    if _lacks_backend(programs):
        sentences.append(
            "Unless you use Pulumi Cloud, set the variable PULUMI_BACKEND_URL, and no token."
        )
    return sentences


def placeholders(programs: Sequence[Program], service: CiService) -> dict[str, str]:
    """Returns the values of the review template's placeholders for Pulumi."""
    if not programs:
        needs = (
            "It needs no cluster and no secret." if service == "github" else "It needs no cluster."
        )
        return {"needs": needs, "pulumi_setup": "", "pulumi_env": "", "or_dependabot": ""}
    names = secrets(programs)
    env = [f"{name}: ${{{{ env.UNTRUSTED == '' && secrets.{name} || '' }}}}" for name in names[1:]]
    if _lacks_backend(programs):
        env.append("PULUMI_BACKEND_URL: ${{ vars.PULUMI_BACKEND_URL }}")
    if service == "github":
        install = _installation(programs, "$RUNNER_TEMP/programs")
        setup = _GITHUB_SETUP.format(install=indent(install, " " * 10))
    else:
        runtimes = {_GITLAB_RUNTIMES.get(program.runtime, "") for program in programs} - {""}
        install = "\n".join([*sorted(runtimes), _installation(programs, "$HOME/programs")])
        setup = _GITLAB_SETUP.format(install=indent(install, " " * 8), secrets=" ".join(names))
    return {
        "needs": "\n# ".join(requirements(programs, service)),
        "pulumi_setup": setup,
        "pulumi_env": "\n        env:\n" + indent("\n".join(env), " " * 10) if env else "",
        # Dependabot's pull requests get no secrets either.
        "or_dependabot": " || github.event.pull_request.user.login == 'dependabot[bot]'",
    }


def _installation(programs: Sequence[Program], venv: str) -> str:
    """Returns the shell commands that install the programs' dependencies."""
    managers = sorted({name for program in programs for name in program.package_managers})
    return _INSTALL.format(
        venv=venv,
        package_managers="".join(f"{_PACKAGE_MANAGERS[name][-1]}\n" for name in managers),
        programs="\n".join(
            f"pulumi install --no-plugins --cwd={shlex.quote(program.folder)}"
            for program in programs
        ),
    )


def _lacks_backend(programs: Sequence[Program]) -> bool:
    return any("" in program.schemes for program in programs)
