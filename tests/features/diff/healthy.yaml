# One of each object on the path from a pod to a page, and nothing beside that path.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: servicemonitors.monitoring.coreos.com}
spec:
  group: monitoring.coreos.com
  names: {kind: ServiceMonitor, plural: servicemonitors}
  versions: [{name: v1, served: true}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: operator, namespace: monitoring}
spec:
  selector: {matchLabels: {app: operator}}
  template:
    metadata: {labels: {app: operator}}
    spec:
      containers:
        - name: operator
          image: example.com/prometheus-operator:v0.85.0
          args: ["--namespaces=monitoring,shop", --log-level=info]
---
apiVersion: monitoring.coreos.com/v1
kind: Prometheus
metadata: {name: main, namespace: monitoring}
spec:
  serviceAccountName: prometheus
  retention: 15d
  externalLabels: {cluster: prod}
  secrets: [ca]
  serviceMonitorSelector: {matchLabels: {release: main}}
  serviceMonitorNamespaceSelector: {}
  ruleSelector: {}
  ruleNamespaceSelector: {}
  alerting: {alertmanagers: [{namespace: monitoring, name: pager, port: web}]}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata: {name: authority, namespace: monitoring}
spec: {secretName: ca, commonName: shop, renewBefore: 24h, issuerRef: {name: root}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: prometheus}
rules: [{apiGroups: [""], resources: [services, endpoints, pods], verbs: [list, watch]}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: prometheus}
roleRef: {kind: ClusterRole, name: prometheus}
subjects: [{kind: ServiceAccount, name: prometheus, namespace: monitoring}]
---
apiVersion: monitoring.coreos.com/v1
kind: Alertmanager
metadata: {name: pager, namespace: monitoring}
spec: {replicas: 2, configSecret: routes}
---
apiVersion: v1
kind: Secret
metadata: {name: routes, namespace: monitoring}
stringData:
  alertmanager.yaml: |
    route: {receiver: pager}
    receivers: [{name: pager, webhook_configs: [{url: "https://pager.example.com"}]}]
---
apiVersion: v1
kind: Service
metadata: {name: pager, namespace: monitoring}
spec: {selector: {alertmanager: pager}, ports: [{name: web, port: 9093}]}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: cart, namespace: shop, labels: {helm.sh/chart: cart-1.0.0}}
spec:
  replicas: 2
  selector: {matchLabels: {app: cart}}
  template:
    metadata: {labels: {app: cart}}
    spec:
      volumes: [{name: config, configMap: {name: cart}}]
      containers:
        - name: cart
          image: example.com/cart:1.4.0
          args: [--metrics-bind-address=:9102]
          env: [{name: TZ, value: UTC}]
          ports: [{name: metrics, containerPort: 9102}]
          resources: {requests: {memory: 128Mi}}
          volumeMounts: [{name: config, mountPath: /etc/cart}]
---
apiVersion: v1
kind: ConfigMap
metadata: {name: cart, namespace: shop}
data: {cart.toml: "[metrics]\nenabled = true"}
---
apiVersion: v1
kind: Service
metadata: {name: cart, namespace: shop, labels: {app: cart}}
spec: {selector: {app: cart}, ports: [{name: metrics, port: 9102, targetPort: metrics}]}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: cart, namespace: shop}
spec:
  podSelector: {matchLabels: {app: cart}}
  ingress: [{from: [{namespaceSelector: {}}], ports: [{port: 9102}]}]
---
apiVersion: external-secrets.io/v1
kind: ExternalSecret
metadata: {name: token, namespace: shop}
spec:
  refreshInterval: 1h
  secretStoreRef: {name: vault}
  data: [{secretKey: token, remoteRef: {key: cart}}]
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata: {name: cart, namespace: shop, labels: {release: main}}
spec:
  sampleLimit: 5000
  selector: {matchLabels: {app: cart}}
  endpoints:
    - port: metrics
      interval: 30s
      scheme: https
      tlsConfig: {caFile: /etc/prometheus/secrets/ca/ca.crt, serverName: cart}
      authorization: {credentials: {name: token, key: token}}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {name: cart, namespace: shop}
spec:
  groups:
    - name: cart
      rules:
        - alert: CartErrors
          expr: rate(cart_errors_total{job="cart"}[5m]) > 1
          for: 5m
          labels: {severity: page}
          annotations: {summary: The cart fails.}
