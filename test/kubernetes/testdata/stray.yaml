# This pod asks for a NIC, and not for a node that has a port.
apiVersion: v1
kind: Pod
metadata:
  name: stray
  annotations:
    k8s.v1.cni.cncf.io/networks: rdmatap
spec:
  dnsPolicy: Default
  terminationGracePeriodSeconds: 1
  containers:
    - {name: main, image: "localhost/busybox:1", imagePullPolicy: Never}
