# A connection needs both an egress and an ingress rule. Each database's rule for its owner is in parts/postgres.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: nothing-but-dns
spec:
  podSelector: {}
  policyTypes: [Ingress, Egress]
  egress:
    - ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: tools-and-models-from-players
spec:
  podSelector:
    matchExpressions: [{key: app.kubernetes.io/component, operator: In, values: [tool-server, model]}]
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchExpressions: [{key: app.kubernetes.io/component, operator: In, values: [harness, shard]}]
      ports: [{port: 8700}, {port: 8000}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: run-store-from-shards
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/component: database, app.kubernetes.io/instance: harness}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {app.kubernetes.io/component: shard}
      ports: [{port: 5432}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: tools-to-databases
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/component: tool-server}
  policyTypes: [Egress]
  egress:
    - to:
        - podSelector:
            matchLabels: {app.kubernetes.io/component: database}
      ports: [{port: 5432}]
---
# For datasets and weights.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: downloads
spec:
  podSelector:
    matchExpressions: [{key: app.kubernetes.io/component, operator: In, values: [tool-server, model]}]
  policyTypes: [Egress]
  egress:
    - to:
        - ipBlock: {cidr: 0.0.0.0/0, except: [169.254.0.0/16]}
      ports: [{port: 443}]
---
# A run may use a model at any address. The link-local range is excluded for its cloud metadata services.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: players-to-anywhere
spec:
  podSelector:
    matchExpressions: [{key: app.kubernetes.io/component, operator: In, values: [harness, shard]}]
  policyTypes: [Egress]
  egress:
    - to:
        - namespaceSelector: {}
        - ipBlock: {cidr: 0.0.0.0/0, except: [169.254.0.0/16]}
