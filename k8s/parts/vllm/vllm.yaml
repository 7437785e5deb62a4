apiVersion: v1
kind: Service
metadata:
  name: model
spec:
  selector: {app.kubernetes.io/component: model}
  ports: [{name: http, port: 8000}]
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: weights
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 100Gi}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: model
spec:
  replicas: 1
  strategy: {type: Recreate} # A rolling update would need a spare GPU.
  progressDeadlineSeconds: 3600
  selector:
    matchLabels: {app.kubernetes.io/component: model}
  template:
    metadata:
      labels: {app.kubernetes.io/component: model}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 2000 # The image's `vllm`, whose directories belong to group 0.
        runAsGroup: 0
        fsGroup: 0
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      tolerations: [{key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}]
      containers:
        - name: vllm
          image: vllm/vllm-openai:v0.36.0
          command: [vllm, serve]
          args:
            - $(MODEL)
            - --enable-auto-tool-choice
            - --tool-call-parser=hermes
            - --reasoning-parser=qwen3
            - --max-model-len=32768
          env:
            - {name: HOME, value: /home/vllm}
            - {name: VLLM_NO_USAGE_STATS, value: "1"}
            - name: HF_TOKEN
              valueFrom:
                secretKeyRef: {name: provider-keys, key: HF_TOKEN, optional: true}
          ports: [{name: http, containerPort: 8000}]
          startupProbe:
            httpGet: {path: /health, port: http}
            failureThreshold: 360 # An hour, since the first start downloads the model.
          readinessProbe:
            httpGet: {path: /health, port: http}
            timeoutSeconds: 10
          livenessProbe:
            httpGet: {path: /health, port: http}
            timeoutSeconds: 10
            failureThreshold: 6
          resources:
            requests: {cpu: "2", memory: 16Gi}
            limits: {nvidia.com/gpu: 1}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: weights, mountPath: /home/vllm/.cache/huggingface}
            - {name: shared-memory, mountPath: /dev/shm}
      volumes:
        - name: weights
          persistentVolumeClaim: {claimName: weights}
        - name: shared-memory
          emptyDir: {medium: Memory, sizeLimit: 8Gi}
