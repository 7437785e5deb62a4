# The base, plus two persistent models for the harness service. A sweep starts its models, and needs only the base.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: taugrid
resources: [../base, agent, user]
patches:
  - patch: |
      apiVersion: apps/v1
      kind: Deployment
      metadata:
        name: harness-service
        namespace: taugrid
      spec:
        template:
          spec:
            containers:
              - name: harness
                env:
                  - {name: TAUGRID_AGENT_API_BASE, value: "http://agent-model:8000/v1"}
                  - {name: TAUGRID_USER_API_BASE, value: "http://user-model:8000/v1"}
