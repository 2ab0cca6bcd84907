# kubectl apply -k deploy. Set the image in base/kustomization.yaml, which the overlay shares.
# kustomize lets no overlay build on a folder above it, so the manifest lies in base.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - base
