# What the shop in stacks/ lacks to be a whole cluster: a server with its rights, and the
# hand-written monitors, Secrets and policies that a platform team keeps beside it.
apiVersion: v1
kind: Namespace
metadata:
  name: observability
  labels: {monitored: "true"}
---
apiVersion: v1
kind: Namespace
metadata:
  name: storage
  labels: {monitored: "true", team: storage}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: prometheus, namespace: observability}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: discovery}
rules:
  - apiGroups: [""]
    resources: [endpoints, pods, services]
    verbs: [get, list, watch]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: discovery}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: discovery}
subjects:
  - {kind: ServiceAccount, name: prometheus, namespace: observability}
---
apiVersion: monitoring.coreos.com/v1
kind: Prometheus
metadata: {name: main, namespace: observability}
spec:
  replicas: 1
  shards: 1
  serviceAccountName: prometheus
  serviceDiscoveryRole: Endpoints
  scrapeInterval: 30s
  scrapeTimeout: 10s
  enforcedTargetLimit: 100
  enforcedLabelLimit: 40
  ignoreNamespaceSelectors: false
  retention: 15d
  externalLabels: {cluster: prod}
  serviceMonitorSelector:
    matchLabels: {release: main}
  serviceMonitorNamespaceSelector: {}
  podMonitorSelector:
    matchExpressions:
      - {key: release, operator: In, values: [main]}
  podMonitorNamespaceSelector:
    matchLabels: {monitored: "true"}
  scrapeConfigSelector: {}
  ruleSelector: {}
  ruleNamespaceSelector: {}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: postgres, namespace: storage}
spec:
  serviceName: postgres
  replicas: 2
  selector:
    matchLabels: {app: postgres}
  template:
    metadata:
      labels: {app: postgres, tier: database}
    spec:
      containers:
        - name: postgres
          image: example.com/storage/postgres:17.2
          ports:
            - {name: sql, containerPort: 5432}
        - name: exporter
          image: example.com/storage/exporter:0.16.0
          ports:
            - {name: metrics, containerPort: 9187, protocol: TCP}
---
apiVersion: v1
kind: Service
metadata:
  name: postgres
  namespace: storage
  labels: {app: postgres, metrics: enabled}
spec:
  clusterIP: None
  selector: {app: postgres, tier: database}
  ports:
    - {name: sql, port: 5432}
    - {name: metrics, port: 9187, targetPort: metrics, protocol: TCP}
---
apiVersion: v1
kind: Secret
metadata: {name: postgres-scrape, namespace: observability}
stringData: {user: prometheus, password: made-up}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: postgres
  namespace: observability
  labels: {release: main}
spec:
  jobLabel: app
  targetLimit: 10
  labelLimit: 30
  labelValueLengthLimit: 200
  namespaceSelector:
    matchNames: [storage]
  selector:
    matchLabels: {app: postgres, metrics: enabled}
  endpoints:
    - port: metrics
      interval: 30s
      scrapeTimeout: 20s
      basicAuth:
        username: {name: postgres-scrape, key: user}
        password: {name: postgres-scrape, key: password}
      relabelings:
        - {action: keep, sourceLabels: [__meta_kubernetes_pod_label_tier], regex: database}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: disk-agent, namespace: storage}
spec:
  selector:
    matchLabels: {app: disk-agent}
  template:
    metadata:
      labels: {app: disk-agent, scrape: "yes"}
    spec:
      containers:
        - name: agent
          image: example.com/storage/disk-agent:1.1.0
          ports:
            - {name: telemetry, containerPort: 9633}
---
apiVersion: v1
kind: Secret
metadata: {name: disk-agent-token, namespace: storage}
stringData: {token: made-up}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: disk-agent
  namespace: storage
  labels: {release: main}
spec:
  labelNameLengthLimit: 100
  selector:
    matchLabels: {scrape: "yes"}
  podMetricsEndpoints:
    - port: telemetry
      path: /metrics
      authorization:
        credentials: {name: disk-agent-token, key: token}
      relabelings:
        - {action: drop, sourceLabels: [__meta_kubernetes_pod_label_app], regex: canary}
        - {action: replace, sourceLabels: [__meta_kubernetes_pod_node_name], targetLabel: node}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: postgres, namespace: storage}
spec:
  podSelector:
    matchLabels: {app: postgres}
  policyTypes: [Ingress]
  ingress:
    - from:
        - namespaceSelector:
            matchLabels: {monitored: "true"}
      ports:
        - {port: 9187, protocol: TCP}
---
apiVersion: monitoring.coreos.com/v1alpha1
kind: ScrapeConfig
metadata: {name: backup-hosts, namespace: observability}
spec:
  staticConfigs:
    - targets: ["198.19.9.1:9100", "198.19.9.2:9100"]
      labels: {role: backup}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: postgres-settings, namespace: storage}
data: {max_connections: "200"}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: postgres, namespace: storage}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: postgres}
