apiVersion: v1
kind: Service
metadata:
  name: chat-processor
spec:
  clusterIP: None
  # A pod that is restoring must still be scraped.
  publishNotReadyAddresses: true
  ports:
    - {name: admin, port: 9464, targetPort: admin}
