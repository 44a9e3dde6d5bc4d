apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: chat-processor
spec:
  maxUnavailable: 1
  # Pods that cannot reach Kafka never become ready, and that must not block a node's drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: chat-processor
