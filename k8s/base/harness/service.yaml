apiVersion: v1
kind: Service
metadata:
  name: service
spec:
  selector: {app.kubernetes.io/component: harness}
  ports: [{name: http, port: 8600}]
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: service
spec:
  # Two replicas on one run store would both execute its runs.
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {app.kubernetes.io/component: harness}
  template:
    metadata:
      labels: {app.kubernetes.io/component: harness}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      shareProcessNamespace: true # Gives the pod an init process, which reaps orphaned subprocesses.
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: harness
          image: taugrid:local
          command: [taugrid, service, --host, 0.0.0.0, --port, "8600"]
          envFrom:
            - configMapRef: {name: settings, optional: true}
            - secretRef: {name: provider-keys, optional: true}
          env:
            - {name: TAUGRID_ALLOWED_HOSTS, value: harness-service}
            - name: TAUGRID_SERVERS
              value: retail=http://retail-tools:8700,airline=http://airline-tools:8700,telecom=http://telecom-tools:8700
            - name: TAUGRID_TOKEN
              valueFrom:
                secretKeyRef: {name: harness-token, key: token}
            - name: TAUGRID_DATABASE
              valueFrom:
                secretKeyRef: {name: harness-db, key: url}
            - name: TAUGRID_SERVER_TOKEN_RETAIL
              valueFrom:
                secretKeyRef: {name: retail-token, key: token}
            - name: TAUGRID_SERVER_TOKEN_AIRLINE
              valueFrom:
                secretKeyRef: {name: airline-token, key: token}
            - name: TAUGRID_SERVER_TOKEN_TELECOM
              valueFrom:
                secretKeyRef: {name: telecom-token, key: token}
          ports: [{name: http, containerPort: 8600}]
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 5
            failureThreshold: 60
          readinessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 10
            failureThreshold: 6
          resources:
            requests: {cpu: 250m, memory: 512Mi}
            limits: {memory: 4Gi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            readOnlyRootFilesystem: true
          volumeMounts:
            - {name: datasets, mountPath: /data}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: datasets, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
