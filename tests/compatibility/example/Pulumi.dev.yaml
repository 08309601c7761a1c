config:
  scrapeplan:sources: [{path: app.yaml}, {path: monitors.yaml}]
