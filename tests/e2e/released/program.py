"""The stack's program, as a user of the release wrote it."""

import scrapeplan

scrapeplan.StackMonitors("monitors", scrapeplan.plan_stack())

labels = {"app": "own"}
scrapeplan.WorkloadMonitor(
    "own",
    workload={
        "kind": "Deployment",
        "metadata": {"name": "own", "namespace": "released"},
        "spec": {
            "selector": {"matchLabels": labels},
            "template": {"metadata": {"labels": labels}, "spec": {"containers": [{"name": "app"}]}},
        },
    },
    endpoints=[{"port": 9105}],
    monitor_labels={"release": "kps"},
)
