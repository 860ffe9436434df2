apiVersion: v1
kind: Service
metadata:
  name: medpredict
spec:
  selector:
    app.kubernetes.io/name: medpredict
  ports:
    - { name: http, port: 80, targetPort: http }
