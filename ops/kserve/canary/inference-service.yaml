# Applied over ../inference-service.yaml, this sends a tenth of the requests to another repository.
# Remove canaryTrafficPercent to promote it, or set that to 0 to roll back. KServe splits traffic in Knative mode.
apiVersion: serving.kserve.io/v1beta1
kind: InferenceService
metadata:
  name: forests
spec:
  predictor:
    canaryTrafficPercent: 10
    minReplicas: 2
    maxReplicas: 10
    model:
      runtime: filbert
      modelFormat: {name: triton, version: "2"}
      protocolVersion: v2
      storageUri: pvc://models/candidate_repository
