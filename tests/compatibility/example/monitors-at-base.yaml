apiVersion: scrapeplan/v1
kind: Monitor
metadata: {name: cart, namespace: shop}
spec:
  endpoints:
  - {port: 9102}
  workloads: [deployment/cart]
---
apiVersion: scrapeplan/v1
kind: Monitor
metadata: {name: search, namespace: shop}
spec:
  endpoints:
  - {port: 9102}
  workloads: [deployment/search]
