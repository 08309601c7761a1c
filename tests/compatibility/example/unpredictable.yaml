# Two default scrape classes leave this server with no configuration to predict from.
apiVersion: monitoring.coreos.com/v1
kind: Prometheus
metadata: {name: broken, namespace: monitoring}
spec:
  serviceMonitorSelector: {}
  serviceMonitorNamespaceSelector: {}
  podMonitorSelector: {}
  podMonitorNamespaceSelector: {}
  scrapeClasses:
  - {name: a, default: true}
  - {name: b, default: true}
