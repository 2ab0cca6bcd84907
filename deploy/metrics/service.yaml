# Prometheus finds each node's daemon among the endpoints of this Service.
apiVersion: v1
kind: Service
metadata:
  name: rdmatap
  namespace: kube-system
  labels: {app.kubernetes.io/name: rdmatap}
  annotations: {prometheus.io/scrape: "true"}
spec:
  clusterIP: None
  selector: {app.kubernetes.io/name: rdmatap}
  # A daemon that is down stays a target, so that its absence shows.
  publishNotReadyAddresses: true
  ports:
    - {name: metrics, port: 9477}
