apiVersion: scrapeplan/v1
kind: Monitor
metadata: {name: mail, namespace: shop}
spec:
  endpoints:
  - {port: 9102}
  workloads: [deployment/mail]
---
apiVersion: scrapeplan/v1
kind: Monitor
metadata: {name: search, namespace: shop}
spec:
  endpoints:
  - {port: 9102, interval: 10s}
  job: find
  workloads: [deployment/search]
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata: {name: new-orphan, namespace: shop}
spec:
  selector:
    matchLabels: {app: new-orphan}
  endpoints:
  - {port: metrics}
