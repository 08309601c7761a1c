apiVersion: v1
kind: Namespace
metadata:
  name: payments
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: ledger
  namespace: payments
spec:
  selector:
    matchLabels: {app: ledger}
  template:
    metadata:
      labels: {app: ledger}
      annotations:
        field.cattle.io/workloadMetrics: '[{"port": 9090, "path": "/metrics", "schema": "HTTP"}]'
    spec:
      containers:
        - name: ledger
          image: example.com/payments/ledger:3.2.0
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: gateway
  namespace: payments
spec:
  selector:
    matchLabels: {app: gateway}
  template:
    metadata:
      labels: {app: gateway}
    spec:
      containers:
        - name: gateway
          image: example.com/payments/gateway:1.0.7
          ports:
            - {name: http, containerPort: 8080}
---
apiVersion: v1
kind: Service
metadata:
  name: gateway
  namespace: payments
  labels: {app: gateway}
  annotations:
    prometheus.io/scrape: "true"
spec:
  selector: {app: gateway}
  ports:
    - {name: http, port: 80, targetPort: http}
