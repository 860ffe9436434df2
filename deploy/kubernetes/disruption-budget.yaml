apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: medpredict
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: medpredict
