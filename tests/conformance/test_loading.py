"""Which monitors Prometheus would load, against the real operator and `promtool check config`."""

import json
import os
import re
import subprocess
from collections import Counter

from sandbox import tools
from sandbox.monitoring.operator import Shard
from scrapeplan.inventory import kinds
from scrapeplan.inventory.resources import Ref
from scrapeplan.targets.operator.rejections import rejection
from tests import builders
from tests.conformance import loading_cases
from tests.conformance.loading_cases import NAMESPACE

COUNT = 2400
BATCH = 100
# Another team's job. Its address stays invalid if the rule's default regex no longer matches.
BYSTANDER = """\
- job_name: bystander
  static_configs: [{targets: [bystander/]}]
  relabel_configs: [{source_labels: [__address__], target_label: __address__, replacement: ok}]
"""


def operators_configs(box, monitors):
    """Returns the configuration that the operator writes for each server."""
    servers = loading_cases.servers()
    try:
        box.apply([builders.namespace(NAMESPACE), loading_cases.SECRET, *monitors])
        # Last, or the operator would write their configuration again for each monitor.
        box.apply(servers)
        shards = [Shard(NAMESPACE, server["metadata"]["name"]) for server in servers]
        for shard in shards:
            box.operator.wait_for(shard)
        return [box.operator.config(shard) for shard in shards]
    finally:
        for name in ("Prometheus", *kinds.MONITORS):
            kind = kinds.KINDS[name]
            path = f"/apis/{kind.api_version}/namespaces/{NAMESPACE}/{kind.plural}"
            box.api.request("DELETE", path)


def one_job_each(config):
    """Yields each monitor's name, and a configuration with the bystander and its job as written."""
    head, _, rest = config.partition("scrape_configs:\n")
    jobs = re.split(r"^(?=\w)", rest, maxsplit=1, flags=re.MULTILINE)[0]
    for job in re.split(r"^(?=- job_name: )", jobs, flags=re.MULTILINE)[1:]:
        yield re.search(r"case-[0-9]+", job)[0], f"{head}scrape_configs:\n{BYSTANDER}{job}"


def promtools_errors(folder, names):
    """Returns what promtool says of each file that does not load, or that breaks the bystander."""
    errors, unread = {}, list(names)
    while unread:
        command = [tools.promtool(), "check", "config", "--syntax-only", *unread[:BATCH]]
        run = subprocess.run(
            command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        )
        reports = run.stdout.split("Checking ")[1:]
        assert reports, run.stdout
        for i, report in enumerate(reports):
            breaks_bystander = "bystander/" in report
            if breaks_bystander and i > 0:
                break  # An earlier file may have done the damage, so a new process decides.
            name = unread.pop(0)
            # promtool also names static targets that are invalid, though the file loads.
            if breaks_bystander or not re.search("SUCCESS|FAILED: instance", report):
                errors[name] = " ".join(report.split())
    return errors


def our_verdict(monitor, inventory):
    metadata = monitor["metadata"]
    fault = rejection(
        inventory.get(Ref(monitor["kind"], NAMESPACE, metadata["name"])),
        inventory.get(Ref("Prometheus", NAMESPACE, metadata["labels"]["for"])),
        inventory,
    )
    if fault is None:
        return "loaded", ""
    return "unloadable" if fault.is_unloadable else "rejected", fault.reason


def test_generated_monitors_are_rejected_refused_or_loaded_as_predicted(shared_box, tmp_path):
    monitors = loading_cases.monitors(int(os.environ.get("SEED", "0")), COUNT)
    accepted = []
    for config in operators_configs(shared_box, monitors):
        for name, text in one_job_each(config):
            (tmp_path / name).write_text(text)
            accepted.append(name)
    errors = promtools_errors(tmp_path, accepted)

    # As JSON, since PyYAML would write some of the odd text without the quotes that it needs.
    objects = [loading_cases.SECRET, *loading_cases.servers(), *monitors]
    inventory = builders.inventory(json.dumps(objects, ensure_ascii=False))
    verdicts, disagreements = Counter(), []
    for monitor in monitors:
        name = monitor["metadata"]["name"]
        real = "unloadable" if name in errors else "loaded" if name in accepted else "rejected"
        ours, reason = our_verdict(monitor, inventory)
        verdicts[real] += 1
        if ours != real:
            why = f"{real} ({errors.get(name, '')[:200]}), but we say {ours} ({reason})"
            disagreements.append(f"{why}: {monitor}")
    print(dict(verdicts))
    assert not disagreements, "\n".join([f"{len(disagreements)} disagree", *sorted(disagreements)])
    assert min(verdicts[verdict] for verdict in ("loaded", "rejected", "unloadable")) > 100
