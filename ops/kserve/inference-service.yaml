# Serves a model repository on the filbert runtime. Set `storageUri` to the repository's root.
apiVersion: serving.kserve.io/v1beta1
kind: InferenceService
metadata:
  name: forests
spec:
  predictor:
    # No scaleMetric, since none is valid in both modes: Knative then scales on concurrency, and standard mode on CPU.
    minReplicas: 2
    maxReplicas: 10
    model:
      runtime: filbert
      modelFormat: {name: triton, version: "2"}
      protocolVersion: v2
      storageUri: pvc://models/model_repository
