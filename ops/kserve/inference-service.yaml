# Serves a model repository on the filbert runtime. Set `storageUri` to the repository's root.
apiVersion: serving.kserve.io/v1beta1
kind: InferenceService
metadata:
  name: forests
spec:
  predictor:
    minReplicas: 2
    maxReplicas: 10
    scaleMetric: cpu
    scaleTarget: 70
    model:
      runtime: filbert
      modelFormat: {name: triton, version: "2"}
      protocolVersion: v2
      storageUri: pvc://models/model_repository
