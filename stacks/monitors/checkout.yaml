# yaml-language-server: $schema=../../docs/monitor.schema.json
apiVersion: scrapeplan/v1
kind: Monitor
metadata:
  name: checkout
  namespace: shop
spec:
  workloads: [deployment/checkout]
  endpoints:
    - {port: metrics, interval: 15s}
  labels: {team: checkout}
