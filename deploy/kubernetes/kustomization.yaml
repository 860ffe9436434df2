apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - deployment.yaml
  - service.yaml
  - autoscaler.yaml
  - disruption-budget.yaml
images:
  - name: medpredict
    newName: registry.example.com/medpredict # where you pushed the image
    newTag: 0.4.0
