# Never applied. It makes kustomize add the domain's prefix to references to the real Secret.
apiVersion: v1
kind: Secret
metadata:
  name: token
  annotations: {config.kubernetes.io/local-config: "true"}
---
apiVersion: v1
kind: Service
metadata:
  name: tools
spec:
  selector: {app.kubernetes.io/component: tool-server}
  ports: [{name: http, port: 8700}]
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: tools
spec:
  selector:
    matchLabels: {app.kubernetes.io/component: tool-server}
  template:
    metadata:
      labels: {app.kubernetes.io/component: tool-server}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: tool-server
          image: taugrid-tool-server:local
          command: [taugrid, serve, --all-of, $(DOMAIN), --host, 0.0.0.0, --port, "8700"]
          envFrom:
            - configMapRef: {name: settings, optional: true}
          env:
            - name: DOMAIN
              valueFrom:
                fieldRef: {fieldPath: "metadata.labels['app.kubernetes.io/instance']"}
            - {name: TAUGRID_ALLOWED_HOSTS, value: $(DOMAIN)-tools}
            - name: TAUGRID_TOKEN
              valueFrom:
                secretKeyRef: {name: token, key: token}
            - name: TAUGRID_DATABASE
              valueFrom:
                secretKeyRef: {name: db, key: url}
          ports: [{name: http, containerPort: 8700}]
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 5
            failureThreshold: 120 # It may download its datasets first.
          readinessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 10
            failureThreshold: 6
          lifecycle:
            preStop:
              sleep: {seconds: 5} # Allows time to remove the pod from the Service's endpoints.
          resources:
            requests: {cpu: 500m, memory: 512Mi}
            limits: {memory: 2Gi}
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
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: tools
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: tools}
  minReplicas: 1
  maxReplicas: 12 # Each holds connections to the database, which allows 300.
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: 100}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: tools
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/component: tool-server}
