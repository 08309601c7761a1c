# A small shop whose teams ask for scrapes in every way that scrapeplan reads.
apiVersion: v1
kind: Namespace
metadata:
  name: shop
---
# Scraped through the spec in ../monitors/checkout.yaml.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: checkout
  namespace: shop
spec:
  replicas: 3
  selector:
    matchLabels: {app: checkout}
  template:
    metadata:
      labels: {app: checkout}
    spec:
      containers:
        - name: checkout
          image: example.com/shop/checkout:1.4.0
          ports:
            - {name: http, containerPort: 8080}
            - {name: metrics, containerPort: 9102}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: cart
  namespace: shop
  annotations:
    scrapeplan/endpoints: "[{port: 9102}]"
spec:
  replicas: 2
  selector:
    matchLabels: {app: cart}
  template:
    metadata:
      labels: {app: cart}
    spec:
      containers:
        - name: cart
          image: example.com/shop/cart:2.0.1
          ports:
            - {name: http, containerPort: 8080}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: search
  namespace: shop
spec:
  serviceName: search
  replicas: 2
  selector:
    matchLabels: {app: search}
  template:
    metadata:
      labels: {app: search}
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9114"
    spec:
      containers:
        - name: search
          image: example.com/shop/search:8.1.0
          ports:
            - {name: http, containerPort: 9200}
            - {name: metrics, containerPort: 9114}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {name: checkout, namespace: shop}
spec:
  groups:
    - name: checkout
      rules:
        - alert: CheckoutDown
          expr: up{job="checkout"} == 0
          for: 5m
