# Dev follows the whole live cluster: a team annotates a workload, and the next run scrapes it.
config:
  scrapeplan:sources:
    - cluster: true
    - path: stacks/monitors
  scrapeplan:endpointDefaults:
    sampleLimit: 50000
  scrapeplan:policies:
    enforcement: advisory
encryptionsalt: v1:SO7EBd+ygNI=:v1:DvTRmfhwMByQW0Bw:9CL62nzps5WE9XyxslMlrbrfewXsOw==
