apiVersion: v1
kind: Pod
metadata:
  name: a
  annotations:
    k8s.v1.cni.cncf.io/networks: rdmatap
spec:
  nodeSelector: {feature.node.kubernetes.io/rdmatap: "true"}
  dnsPolicy: Default
  terminationGracePeriodSeconds: 1
  containers:
    - {name: main, image: "localhost/busybox:1", imagePullPolicy: Never}
---
apiVersion: v1
kind: Pod
metadata:
  name: b
  annotations:
    k8s.v1.cni.cncf.io/networks: |
      [{"name": "rdmatap", "mac": "02:00:00:00:00:0b", "ips": ["192.0.2.150/24"],
        "bandwidth": {"ingressRate": 50000000, "ingressBurst": 1000000, "egressRate": 20000000, "egressBurst": 1000000}}]
spec:
  nodeSelector: {feature.node.kubernetes.io/rdmatap: "true"}
  dnsPolicy: Default
  terminationGracePeriodSeconds: 1
  containers:
    - {name: main, image: "localhost/busybox:1", imagePullPolicy: Never}
