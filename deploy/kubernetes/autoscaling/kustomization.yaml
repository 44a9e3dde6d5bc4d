# The base, scaled by KEDA.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources:
  - ../base
  - scaled-object.yaml

patches:
  # Otherwise each apply would undo the autoscaler's choice.
  - target: {kind: StatefulSet, name: chat-processor}
    patch: |-
      - {op: remove, path: /spec/replicas}
