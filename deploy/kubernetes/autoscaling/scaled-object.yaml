apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: chat-processor
spec:
  scaleTargetRef:
    apiVersion: apps/v1
    kind: StatefulSet
    name: chat-processor
  # Never 0: the instances report the metric.
  minReplicaCount: 2
  # At most the number of partitions.
  maxReplicaCount: 8
  advanced:
    horizontalPodAutoscalerConfig:
      # Each step moves partitions, so go slowly.
      behavior:
        scaleUp:
          stabilizationWindowSeconds: 120
          policies: [{type: Pods, value: 2, periodSeconds: 180}]
        scaleDown:
          stabilizationWindowSeconds: 900
          policies: [{type: Pods, value: 1, periodSeconds: 300}]
  triggers:
    - type: prometheus
      metadata:
        serverAddress: http://prometheus.monitoring.svc:9090
        # Consumer lag alone hides the backlog: offsets are committed on entering the inbox.
        query: >-
          sum(chat_processor_inbox_requests{job="chat-processor"})
          + sum(chat_processor_consumer_lag{job="chat-processor"})
        # Unfinished requests for each instance: a few times max_concurrency.
        threshold: "1000"
        # No data is not an empty backlog.
        ignoreNullValues: "false"
