apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - rdmatap.yaml
# Set the image here.
images:
  - name: localhost/rdmatap
    newName: localhost/rdmatap
    newTag: latest
