from tests.builders import as_yaml, rows
from tests.features.diff.comparing import rules
from tests.sources.rendering.changes import CHART, place, under

MONITOR = CHART["templates/monitor.yaml"]
OFF = {"values.yaml": CHART["values.yaml"].replace("enabled: true", "enabled: false")}
WRONG_PORT = {"templates/monitor.yaml": MONITOR.replace(".port }}", ".port }}((|-x))")}
NEEDS_PASSWORD = {"templates/secret.yaml": '# {{ required "give a password" .Values.password }}'}
OPTION = MONITOR.replace(
    "{{- end }}",
    "  {{- with .Values.monitor.jobLabel }}\n  <<jobLabel|joblabel>>: {{ . }}\n"
    "  {{- end }}\n{{- end }}",
)


@rows(
    ("files", "expected"),
    a_monitor_that_is_off=(
        OFF | WRONG_PORT,
        {"charts/web with monitor.enabled=true": 1, "charts/web": 0},
    ),
    a_switch_that_a_variable_hides=(
        {
            "values.yaml": "monitor: {port: metrics, path: /}\npodMonitor: {enabled: false}",
            "templates/monitor.yaml": "{{- $own := .Values.podMonitor }}\n"
            + WRONG_PORT["templates/monitor.yaml"].replace(
                ".Values.monitor.enabled", "$own.enabled"
            ),
        },
        {"charts/web with podMonitor.enabled=true": 1, "charts/web": 0},
    ),
    values_of_ci=(
        {
            "ci/plain-values.yaml": "replicas: 2",
            "ci/tls-values.yaml": "tls: true",
            "templates/app.yaml": CHART["templates/app.yaml"].replace(
                "name: metrics", "name: metrics((|{{ if .Values.tls }}-tls{{ end }}))"
            ),
        },
        {"charts/web with ci/tls-values.yaml": 1, "charts/web": 0},
    ),
    a_loss_that_all_values_share_is_told_once=(
        WRONG_PORT | {"ci/more-values.yaml": "replicas: 2"},
        {"charts/web": 1},
    ),
    a_deleted_ci_file=(
        OFF | {"ci/on-values.yaml": "((monitor: {enabled: true}|))"},
        {"charts/web": 0},
    ),
    required_values_that_ci_gives=(
        OFF | WRONG_PORT | NEEDS_PASSWORD | {"ci/test-values.yaml": "password: x"},
        {"charts/web with monitor.enabled=true": 1, "charts/web with ci/test-values.yaml": 0},
    ),
    required_values_that_the_settings_give=(
        WRONG_PORT
        | NEEDS_PASSWORD
        | {"../../.scrapeplan.yaml": "charts: {charts/web: {values: {password: x}}}"},
        {"charts/web": 1},
    ),
    the_docs_of_a_chart_that_does_not_render=(
        NEEDS_PASSWORD | {"README.md": "((a|b))", "templates/NOTES.txt": "((a|b))"},
        {"charts/web": 0},
    ),
    the_same_objects_in_another_chart=(
        WRONG_PORT | under("../twin", CHART),
        {"charts/web": 1},
    ),
)
def test_a_chart_is_reviewed_alone_with_each_set_of_values(repo, files, expected):
    repo.change(under("charts/web", CHART | files))
    report = repo.diff()
    assert {e["name"]: len(e["targets"]["removed"]) for e in report["environments"]} == expected
    assert report["unknown"] == []


@rows(
    ("files", "words"),
    a_line_that_no_values_reach=({"templates/monitor.yaml": OPTION}, "none of the values"),
    a_branch_that_no_values_reach_beside_one_that_they_do=(
        {
            "templates/monitor.yaml": MONITOR.replace(
                "      path: {{ .Values.monitor.path }}\n",
                "<<{{- if .Values.url }}\n      path: a\n{{- else }}|"
                "{{- with .Values.url }}\n      path: b\n{{ else }}>>\n      path: /\n{{- end }}\n",
            )
        },
        "none of the values",
    ),
    a_chart_that_lacks_values=(
        NEEDS_PASSWORD | {"templates/monitor.yaml": OPTION},
        "give a password",
    ),
)
def test_an_edit_that_needs_other_values_is_unknown_and_names_the_setting(repo, files, words):
    repo.change(under("charts/web", CHART | files))
    (unknown,) = repo.diff()["unknown"]
    assert (words in unknown["reason"], place(unknown)) == (True, repo.edit)
    assert 'charts: {"charts/web": {values: ' in repo.run("diff", "--base", "main")[1]


@rows(
    ("spec_line", "switch", "state"),
    a_renamed_job=("((|  jobLabel: app\n))", ".Values.rules.enabled", "silent"),
    rules_that_are_no_longer_made=("", "((.Values.rules.enabled|false))", "deleted"),
)
def test_rules_that_are_off_are_reviewed_with_the_monitors(repo, spec_line, switch, state):
    alerts = as_yaml(rules(WebDown='up{job="default/web"} == 0'))
    files = {
        "values.yaml": OFF["values.yaml"] + "rules: {enabled: false}\n",
        "templates/rules.yaml": "{{- if " + switch + " }}\n" + alerts + "{{- end }}\n",
        "templates/monitor.yaml": MONITOR.replace("spec:\n", f"spec:\n{spec_line}"),
    }
    repo.change(under("charts/web", CHART | files))
    assert [(rule["name"], rule["state"]) for rule in repo.diff()["rules"]] == [("WebDown", state)]
