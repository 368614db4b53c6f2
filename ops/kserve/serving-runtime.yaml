# filbert as a KServe runtime. Set `image` to where you pushed the server image.
apiVersion: serving.kserve.io/v1alpha1
kind: ServingRuntime
metadata:
  name: filbert
spec:
  annotations:
    prometheus.kserve.io/port: "8002"
    prometheus.kserve.io/path: /metrics
  supportedModelFormats:
    - name: triton
      version: "2"
  # KServe routes one port to a pod, 8080 unless told, so this runtime speaks HTTP alone.
  protocolVersions: [v2]
  containers:
    - name: kserve-container
      image: registry.example.com/triton_fil:latest
      args: [tritonserver, --model-repository=/mnt/models, --http-port=8080, --allow-grpc=false]
      resources:
        requests: {cpu: "2", memory: 2Gi}
        limits: {cpu: "2", memory: 2Gi}
      # Up to five minutes, for large models.
      startupProbe:
        httpGet: {path: /v2/health/ready, port: 8080}
        periodSeconds: 2
        failureThreshold: 150
      # Triton is unready for a moment while an old version unloads, which must not take every replica out.
      readinessProbe:
        httpGet: {path: /v2/health/ready, port: 8080}
        periodSeconds: 3
        failureThreshold: 3
        timeoutSeconds: 2
      # Patient, because filbert restarts the server itself after a crash.
      livenessProbe:
        httpGet: {path: /v2/health/live, port: 8080}
        periodSeconds: 10
        failureThreshold: 6
        timeoutSeconds: 5
      securityContext:
        runAsNonRoot: true
        allowPrivilegeEscalation: false
        capabilities:
          drop: [ALL]
      volumeMounts:
        - {name: shm, mountPath: /dev/shm}
  volumes:
    # With --isolate, every instance passes its tensors through /dev/shm, which a pod otherwise caps at 64 MB.
    - name: shm
      emptyDir: {medium: Memory, sizeLimit: 1Gi}
