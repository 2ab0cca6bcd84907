# kubectl apply -k deploy/metrics: the same, and each daemon serves metrics on its node's address.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../base
  - service.yaml
# Declare no containerPort: the new pod of an update would wait for ever for the old one to free it.
patches:
  - target: {kind: DaemonSet, name: rdmatap}
    patch: |
      - op: add
        path: /spec/template/spec/containers/0/env/-
        value: {name: NODE_IP, valueFrom: {fieldRef: {fieldPath: status.hostIP}}}
      - op: add
        path: /spec/template/spec/containers/0/args/-
        value: "--metrics=[$(NODE_IP)]:9477"
