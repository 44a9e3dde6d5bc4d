apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources:
  - statefulset.yaml
  - service.yaml
  - disruption-budget.yaml

labels:
  - pairs:
      app.kubernetes.io/name: chat-processor
    includeSelectors: true

# The generated name has a hash of the file, so a change rolls the pods.
configMapGenerator:
  - name: chat-processor
    files: [processor.yaml]

# Build deploy/Dockerfile, push it, and name it here.
images:
  - name: chat-processor
    newName: chat-processor
    newTag: dev
