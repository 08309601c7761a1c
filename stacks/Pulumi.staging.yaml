# Staging lays this repository's manifests over two namespaces of the live cluster, so a monitor
# is in place before the workload that it is for.
config:
  scrapeplan:sources:
    - {cluster: true, allowEmpty: true}
    - path: stacks/workloads
    - path: stacks/monitors
  scrapeplan:namespaces: [shop, payments]
  scrapeplan:endpointDefaults:
    interval: 1m
    sampleLimit: 50000
  scrapeplan:policies:
    enforcement: advisory
    minInterval: 15s
encryptionsalt: v1:mFPB3ot0EXo=:v1:sCiUkyRnAM9QyGcs:7OSD/KDhIksSutpCQO6obZJIUgYOug==
