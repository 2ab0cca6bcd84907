# rdmatap on every node, and a network that Multus can add to pods. Set the network's
# addresses at the end, and the image: in kustomization.yaml, or for `apply -f` twice here.
# See docs/kubernetes.md.
#
# deploy/label-nodes labels the nodes that have a ConnectX port. A pod asks for a NIC,
# and for such a node, with:
#
#   metadata:
#     annotations: {k8s.v1.cni.cncf.io/networks: rdmatap}
#   spec:
#     nodeSelector: {feature.node.kubernetes.io/rdmatap: "true"}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: rdmatap
  namespace: kube-system
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: rdmatap}
  # The new pod starts beside the old one, and takes its NICs over.
  updateStrategy:
    type: RollingUpdate
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  template:
    metadata:
      labels: {app.kubernetes.io/name: rdmatap}
    spec:
      # The port is in the node's namespace. Declare no containerPort, not even for
      # --metrics: the new pod would wait for ever for the old one to free it.
      hostNetwork: true
      automountServiceAccountToken: false
      enableServiceLinks: false
      priorityClassName: system-node-critical
      # Not the label: a node that lost it would lose its pods' frames. Without a port
      # the daemon idles, and the plugin tells a stray pod why it gets no NIC.
      nodeSelector: {kubernetes.io/os: linux}
      tolerations:
        - operator: Exists
      initContainers:
        - name: install-plugin
          image: localhost/rdmatap:latest
          imagePullPolicy: IfNotPresent
          command: [rdmatap-cni, install, /host/cni]
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            readOnlyRootFilesystem: true
            seccompProfile: {type: RuntimeDefault}
            # Under SELinux, an ordinary container may not write the node's files.
            seLinuxOptions: {type: spc_t}
          volumeMounts:
            - {name: plugins, mountPath: /host/cni}
      containers:
        - name: serve
          image: localhost/rdmatap:latest
          imagePullPolicy: IfNotPresent
          # supervise keeps a pod that has been replaced from taking the NICs back.
          command: [rdmatap-cni, supervise]
          args: [rdmatap, serve, --replace]
          env:
            - name: POD_UID
              valueFrom: {fieldRef: {fieldPath: metadata.uid}}
          securityContext:
            # Nothing less lets a container open /dev/infiniband/uverbs*, short of a
            # device plugin. supervise at once gives up all capabilities but five.
            privileged: true
            readOnlyRootFilesystem: true
          startupProbe:
            exec: {command: [rdmatap-cni, ready]}
            periodSeconds: 2
            timeoutSeconds: 10
            failureThreshold: 150
          readinessProbe:
            exec: {command: [rdmatap-cni, ready]}
            periodSeconds: 30
            timeoutSeconds: 10
          # The daemon carries every frame, so a CPU limit would stall the NICs.
          resources:
            requests: {cpu: 100m, memory: 128Mi}
          # By default this file is in /dev, which here is the node's.
          terminationMessagePath: /run/termination-log
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: run, mountPath: /run/rdmatap}
            - {name: namespaces, mountPath: /run/netns, mountPropagation: HostToContainer}
            # All of /dev, since a driver reload removes /dev/infiniband and makes it anew.
            - {name: devices, mountPath: /dev}
      volumes:
        - name: plugins
          hostPath: {path: /opt/cni/bin, type: DirectoryOrCreate}
        - name: run
          hostPath: {path: /run/rdmatap, type: DirectoryOrCreate}
        - name: namespaces
          hostPath: {path: /run/netns, type: DirectoryOrCreate}
        - name: devices
          hostPath: {path: /dev, type: Directory}
---
apiVersion: k8s.cni.cncf.io/v1
kind: NetworkAttachmentDefinition
metadata:
  name: rdmatap
  namespace: default
spec:
  # Each node uses its one obvious port. Where it has none such, add the ports' names or
  # patterns, best first: "master": ["bond0", "ens*f0*"].
  # whereabouts must be installed. host-local would repeat the addresses on each node.
  config: |
    {
      "cniVersion": "1.0.0",
      "name": "rdmatap",
      "type": "rdmatap",
      "capabilities": {"mac": true, "ips": true, "bandwidth": true},
      "ipam": {
        "type": "whereabouts",
        "range": "192.0.2.0/24",
        "range_start": "192.0.2.200",
        "range_end": "192.0.2.249"
      }
    }
