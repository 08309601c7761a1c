# What state.json and objects.json were made from. Changing it means recording them again.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
  annotations:
    scrapeplan/endpoints: "[{port: metrics, interval: 15s}]"
spec:
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      containers: [{name: app, image: example/app, ports: [{name: metrics, containerPort: 9102}]}]
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: queue
spec:
  selector: {matchLabels: {app: queue}}
  template:
    metadata:
      labels: {app: queue}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9103"}
    spec:
      containers: [{name: app, image: example/app}]
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: agent
spec:
  # No Service can select this, so it gets a PodMonitor.
  selector: {matchExpressions: [{key: app, operator: In, values: [agent, old-agent]}]}
  template:
    metadata:
      labels: {app: agent}
      annotations:
        field.cattle.io/workloadMetrics: '[{"port": 9104, "path": "/metrics", "schema": "HTTP"}]'
    spec:
      containers: [{name: app, image: example/app}]
---
apiVersion: v1
kind: Service
metadata:
  name: db
  labels: {app: db}
  annotations:
    scrapeplan/endpoints: "[{port: metrics}]"
spec:
  clusterIP: None
  selector: {app: db}
  ports: [{name: metrics, port: 9187}]
---
apiVersion: scrapeplan/v1
kind: Monitor
metadata:
  name: machines
spec:
  addresses: [192.0.2.1, "2001:db8::1", vm.invalid]
  endpoints: [{port: 9100}]
  labels: {team: platform}
