apiVersion: serving.kserve.io/v1beta1
kind: InferenceService
metadata:
  name: medpredict
spec:
  predictor:
    minReplicas: 2
    maxReplicas: 10
    enableServiceLinks: false
    containers:
      - name: kserve-container # KServe looks for this name
        image: registry.example.com/medpredict:0.4.0 # where you pushed the image
        ports:
          - { containerPort: 8000, protocol: TCP }
        env:
          # The pod does not start until this Secret exists. See docs/deployment.md.
          - name: MEDPREDICT_API_KEYS
            valueFrom:
              secretKeyRef: { name: medpredict, key: api-keys }
          - { name: PROTOCOL, value: v2 }
          - { name: MEDPREDICT_DRAIN_DELAY, value: "5" }
          # For your own models. KServe mounts the folder read-only at /mnt/models.
          # - { name: STORAGE_URI, value: "s3://bucket/medpredict" }
          # - { name: MEDPREDICT_MODEL_DIR, value: /mnt/models }
        # In Standard mode KServe adds only a TCP probe.
        readinessProbe:
          httpGet: { path: /v2/health/ready, port: 8000 }
          periodSeconds: 5 # without it, Knative refuses timeoutSeconds
          timeoutSeconds: 2
        livenessProbe:
          httpGet: { path: /v2/health/live, port: 8000 }
          periodSeconds: 10
          timeoutSeconds: 3
        resources:
          requests: { cpu: 500m, memory: 256Mi }
          limits: { cpu: "1", memory: 1Gi }
        securityContext:
          runAsNonRoot: true
          seccompProfile: { type: RuntimeDefault }
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities: { drop: [ALL] }
        volumeMounts:
          - { name: tmp, mountPath: /tmp }
    volumes:
      - name: tmp
        emptyDir: {}
