apiVersion: apps/v1
kind: Deployment
metadata:
  name: medpredict
spec:
  # The autoscaler sets the number of replicas.
  selector:
    matchLabels:
      app.kubernetes.io/name: medpredict
  strategy:
    rollingUpdate: { maxUnavailable: 0, maxSurge: 1 }
  template:
    metadata:
      labels:
        app.kubernetes.io/name: medpredict
    spec:
      # Otherwise the Service would set MEDPREDICT_PORT=tcp://... in the container.
      enableServiceLinks: false
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 30 # more than the drain delay and the shutdown timeout
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: medpredict
          image: medpredict
          ports:
            - { name: http, containerPort: 8000 }
          env:
            # The pod does not start until this Secret exists. See docs/deployment.md.
            - name: MEDPREDICT_API_KEYS
              valueFrom:
                secretKeyRef: { name: medpredict, key: api-keys }
            # Keep serving after SIGTERM, until every proxy has heard that the pod is going.
            - { name: MEDPREDICT_DRAIN_DELAY, value: "5" }
            - { name: MEDPREDICT_SHUTDOWN_TIMEOUT, value: "20" }
          startupProbe:
            httpGet: { path: /ready, port: http }
            periodSeconds: 1
            failureThreshold: 60
          readinessProbe:
            httpGet: { path: /ready, port: http }
            periodSeconds: 5
            timeoutSeconds: 2
          livenessProbe:
            httpGet: { path: /health, port: http }
            periodSeconds: 10
            timeoutSeconds: 3
          resources:
            requests: { cpu: 500m, memory: 256Mi }
            limits: { memory: 1Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: tmp, mountPath: /tmp }
      volumes:
        - name: tmp
          emptyDir: {}
