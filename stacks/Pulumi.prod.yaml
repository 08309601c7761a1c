# Prod scrapes only what has been reviewed in this repository, and only in one cluster.
config:
  scrapeplan:sources:
    - path: stacks/workloads
    - path: stacks/monitors
  scrapeplan:namespaces: [shop, payments]
  # The sandbox's. For yours: kubectl get namespace kube-system -o jsonpath={.metadata.uid}
  scrapeplan:clusterUid: 5a4db0c5-0000-4000-8000-000000000001
  scrapeplan:monitorLabels:
    release: kube-prometheus-stack
  scrapeplan:endpointDefaults:
    interval: 30s
    scrapeTimeout: 10s
    sampleLimit: 20000
    relabelings:
      - {targetLabel: environment, replacement: prod}
  scrapeplan:deletionGuard:
    maxCount: 2
    maxPercent: 10
  scrapeplan:policies:
    enforcement: mandatory
    minInterval: 15s
    maxSampleLimit: 50000
    requiredLabels: [release]
encryptionsalt: v1:4j7nUzXR8EM=:v1:2K8LXXuWVngSH5W6:zmk5eltBTGHNf3O0VaLvG02g0YDZ4Q==
