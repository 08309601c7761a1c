"""The files that are plainly no input to a cluster, known by their paths alone.

A change to any other file that no source reads is unknown. So a gap in this table costs a false
alarm, which `ignore` in `.scrapeplan.yaml` settles, and never a lost target.
"""

from functools import cache

from pathspec import GitIgnoreSpec

# Written as in .gitignore, in lower case.
_PATTERNS = {
    "prose": """
        *.md *.mdx *.mdc *.md.gotmpl *.markdown *.rst *.adoc *.txt *.pdf *.tex *.html *.csv *.log
        *.ipynb *.puml *.mmd *.drawio *.excalidraw *.po *.cff *.example *.sample
        license license.* license-* copying notice authors maintainers contributors changelog
        codeowners owners owners_aliases security_contacts dco version
        /docs/ /doc/ /documentation/ /website/ /site/ .changes/ .changeset/
    """,
    "images, fonts and recordings": """
        *.png *.jpg *.jpeg *.gif *.svg *.webp *.avif *.ico *.bmp *.woff *.woff2 *.ttf *.otf *.eot
        *.mp3 *.mp4 *.mov *.webm *.wav *.cast
    """,
    "CI workflows": """
        .github/ .gitlab/ .gitea/ .forgejo/ .circleci/ .buildkite/ .woodpecker/ .tekton/ .ci/
        .azure-pipelines/ .semaphore/ jenkinsfile* azure-pipelines*.y*ml bitbucket-pipelines.yml
        cloudbuild*.y*ml buildspec*.y*ml *.gitlab-ci.yml action.y*ml
    """,
    "the settings of editors and other tools": """
        .vscode/ .idea/ .devcontainer/ .husky/ .githooks/ .config/ .mise/ .renovate/ .claude/
        .cursor/ .agents/ .codex/ .gemini/ .yarn/ .mvn/ .cargo/ .bingo/ .storybook/
        *.toml *.ini *.cfg *.nix *.json5 *.jsonc *.code-workspace *.schema.json
        renovate*.json mkdocs*.y*ml codecov.y*ml lefthook.y*ml ct.y*ml cr.y*ml lintconf.y*ml
        artifacthub-*.y*ml catalog-info.y*ml goreleaser*.y*ml buf*.y*ml sqlc.y*ml devbox.json
        release-please*.json *.properties procfile brewfile project
        compose*.y*ml docker-compose*.y*ml
    """,
    "the machines under a cluster": """
        talconfig.y*ml talenv*.y*ml talsecret*.y*ml *.pkr.hcl *.bu *.ign vagrantfile
    """,
    # These reach a cluster inside an image, and the manifest that names the image is reviewed.
    "a program's source, tests and dependencies": """
        *.go *.py *.pyi *.rs *.java *.kt *.kts *.scala *.groovy *.gradle *.cs *.fs *.vb *.csproj
        *.sln *.c *.h *.cc *.cpp *.hpp *.swift *.dart *.rb *.php *.pl *.lua *.ex *.exs *.erl *.hs
        *.js *.mjs *.cjs *.jsx *.ts *.tsx *.vue *.svelte *.css *.scss *.less *.sql *.proto *.graphql
        *.xml *.jar *.snap *.golden *.typed *.bazel *.bzl *.rego
        dockerfile* *.dockerfile containerfile* openapi*.y*ml openapi*.json swagger*.y*ml
        swagger*.json **/src/**/*.json locales/ i18n/ testdata/ fixtures/ __snapshot__/
        unittests/ /test/ /tests/ /e2e/ .chainsaw-test/ kyverno-test.y*ml
        go.mod go.sum go.work package.json package-lock.json pnpm-*.yaml yarn.lock bun.lock*
        tsconfig*.json composer.json composer.lock cargo.lock uv.lock poetry.lock pipfile*
        gemfile* requirements*.in flake.lock mise.lock devbox.lock gradlew* mvnw*
    """,
}
# A hidden file is some tool's settings, unless a deployer reads it.
_HIDDEN_INPUTS = (
    *(".argocd-source", ".env", ".fleetignore", ".helmignore", ".krmignore", ".sourceignore"),
    *(".terraform.lock", ".values", ".helmfile"),
)


def is_no_input(path: str) -> bool:
    """Returns whether a file plainly cannot reach a cluster. The path starts at the root."""
    lowered = path.lower()
    name = lowered.rpartition("/")[2]
    is_tool_setting = name.startswith(".") and not name.startswith(_HIDDEN_INPUTS)
    return is_tool_setting or _spec().match_file(lowered)


@cache
def _spec() -> GitIgnoreSpec:
    return GitIgnoreSpec.from_lines(" ".join(_PATTERNS.values()).split())
