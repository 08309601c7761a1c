apiVersion: v1
kind: Namespace
metadata: {name: shop}
---
apiVersion: v1
kind: Namespace
metadata: {name: monitoring}
---
apiVersion: monitoring.coreos.com/v1
kind: Prometheus
metadata: {name: main, namespace: monitoring}
spec:
  serviceMonitorSelector: {}
  serviceMonitorNamespaceSelector: {}
  podMonitorSelector: {}
  podMonitorNamespaceSelector: {}
  ruleSelector: {}
  ruleNamespaceSelector: {}
---
apiVersion: monitoring.coreos.com/v1
kind: Prometheus
metadata: {name: spare, namespace: monitoring}
spec:
  serviceMonitorSelector:
    matchLabels: {spare: 'true'}
  serviceMonitorNamespaceSelector: {}
  podMonitorNamespaceSelector: {}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {name: shop, namespace: shop}
spec:
  groups:
  - name: shop
    rules:
    - {alert: CartDown, expr: 'up{job="cart"} == 0'}
    - {alert: SearchDown, expr: 'up{job="search"} == 0'}
    - {alert: PodsDown, expr: 'up{job="pods"} == 0'}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: web, namespace: shop}
spec:
  selector:
    matchLabels: {app: web}
  template:
    metadata:
      labels: {app: web}
    spec:
      containers:
      - name: app
        image: example/app
        ports:
        - {containerPort: 9102, name: metrics}
---
apiVersion: v1
kind: Service
metadata:
  name: web
  namespace: shop
  labels: {app: web}
spec:
  selector: {app: web}
  ports:
  - {name: metrics, port: 80, targetPort: 9102}
---
apiVersion: v1
kind: Pod
metadata:
  name: web-1
  namespace: shop
  labels: {app: web}
spec:
  containers:
  - name: app
    image: example/app
    ports:
    - {containerPort: 9102, name: metrics}
status: {phase: Running, podIP: 10.0.0.1}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata: {name: web, namespace: shop}
spec:
  selector:
    matchLabels: {app: web}
  endpoints:
  - {port: metrics}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: legacy, namespace: shop}
spec:
  selector:
    matchLabels: {app: legacy}
  template:
    metadata:
      labels: {app: legacy}
      annotations: {prometheus.io/scrape: 'true', prometheus.io/port: '9102'}
    spec:
      containers:
      - name: app
        image: example/app
        ports:
        - {containerPort: 9102, name: metrics}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: search, namespace: shop}
spec:
  selector:
    matchLabels: {app: search}
  template:
    metadata:
      labels: {app: search}
    spec:
      containers:
      - name: app
        image: example/app
        ports:
        - {containerPort: 9102, name: metrics}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: cart, namespace: shop}
spec:
  selector:
    matchLabels: {app: cart}
  template:
    metadata:
      labels: {app: cart}
    spec:
      containers:
      - name: app
        image: example/app
        ports:
        - {containerPort: 9102, name: metrics}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: mail, namespace: shop}
spec:
  selector:
    matchLabels: {app: mail}
  template:
    metadata:
      labels: {app: mail}
    spec:
      containers:
      - name: app
        image: example/app
        ports:
        - {containerPort: 9102, name: metrics}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata: {name: orphan, namespace: shop}
spec:
  selector:
    matchLabels: {app: orphan}
  endpoints:
  - {port: metrics}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: old, namespace: shop}
spec:
  selector:
    matchLabels: {app: old}
  template:
    metadata:
      labels: {app: old}
      annotations: {field.cattle.io/workloadMetrics: '[{"port": 9102, "path": "/metrics", "schema": "HTTPS"}]'}
    spec:
      containers:
      - name: app
        image: example/app
        ports:
        - {containerPort: 9102, name: metrics}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: old
  namespace: shop
  annotations: {field.cattle.io/targetWorkloadIds: '["deployment:shop:old"]'}
  ownerReferences:
  - {apiVersion: apps/v1, kind: Deployment, name: old, uid: '1'}
spec:
  selector:
    matchLabels: {cattle.io/metrics: f050271faa68cbde9e09f5298e256c84}
  endpoints:
  - port: metrics9102
    targetPort: 9102
    path: /metrics
    scheme: https
    tlsConfig: {insecureSkipVerify: true}
---
apiVersion: v1
kind: Service
metadata:
  name: old-metrics
  namespace: shop
  labels: {cattle.io/metrics: f050271faa68cbde9e09f5298e256c84}
  ownerReferences:
  - {apiVersion: monitoring.coreos.com/v1, kind: ServiceMonitor, name: old, uid: '2'}
spec:
  clusterIP: None
  selector: {app: old}
  ports:
  - {name: metrics9102, port: 9102, targetPort: 9102}
