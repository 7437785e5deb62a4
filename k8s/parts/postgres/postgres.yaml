# Never applied. It makes kustomize add the owner's prefix to references to the real Secret.
apiVersion: v1
kind: Secret
metadata:
  name: db
  annotations: {config.kubernetes.io/local-config: "true"}
---
apiVersion: v1
kind: Service
metadata:
  name: db
spec:
  selector: {app.kubernetes.io/component: database}
  ports: [{name: postgres, port: 5432}]
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: db
  labels: {app.kubernetes.io/component: database}
spec:
  serviceName: db
  selector:
    matchLabels: {app.kubernetes.io/component: database}
  template:
    metadata:
      labels: {app.kubernetes.io/component: database}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 999 # The image's `postgres`.
        runAsGroup: 999
        fsGroup: 999
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: postgres
          image: postgres:17
          args: [-c, max_connections=300, -c, shared_buffers=256MB]
          env:
            - {name: POSTGRES_USER, value: taugrid}
            - name: POSTGRES_PASSWORD
              valueFrom:
                secretKeyRef: {name: db, key: password}
            # initdb rejects a volume's root, which contains lost+found.
            - {name: PGDATA, value: /var/lib/postgresql/data/taugrid}
          ports: [{name: postgres, containerPort: 5432}]
          readinessProbe:
            # Uses TCP, because during initialisation PostgreSQL listens only on its Unix socket.
            exec:
              command: [pg_isready, --host=127.0.0.1, --username=taugrid]
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            requests: {cpu: 250m, memory: 512Mi}
            limits: {memory: 4Gi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            readOnlyRootFilesystem: true
          volumeMounts:
            - {name: data, mountPath: /var/lib/postgresql/data}
            - {name: socket, mountPath: /var/run/postgresql}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: socket, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 20Gi}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: db-from-owner
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/component: database}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {} # kustomize adds the owner's `instance` label.
      ports: [{port: 5432}]
