# For KServe. Put in the name under which you pushed the image.
apiVersion: serving.kserve.io/v1alpha1
kind: ServingRuntime
metadata:
  name: batchd
spec:
  annotations:
    prometheus.kserve.io/port: "8080"
    prometheus.kserve.io/path: /metrics
  supportedModelFormats:
    - {name: onnx, version: "1"}
  protocolVersions: [v2, grpc-v2]
  containers:
    - name: kserve-container
      image: batchd:0.1.0
      # A single model takes the InferenceService's name. A repository's models keep their own.
      command:
        - sh
        - -c
        - |
          models=/mnt/models
          for mark in model.onnx config.pbtxt config.json tokenizer.json 0 1; do
            if [ -e /mnt/models/$mark ]; then models=--set=model.$0.path=/mnt/models; fi
          done
          exec batchd serve "$models" "$@"
        - "{{.Name}}"
      args:
        - --listen=0.0.0.0:8080
        - --listen=0.0.0.0:9000
        # Together, less than the 30 s that a pod has to stop.
        - --set=server.shutdown_delay=10s
        - --set=server.shutdown_timeout=15s
      # KServe's own probe only connects, which succeeds while the models are still loading.
      readinessProbe:
        httpGet: {path: /v2/health/ready, port: 8080}
        periodSeconds: 2
        timeoutSeconds: 2
      resources:
        requests: {cpu: "1", memory: 2Gi}
        limits: {cpu: "1", memory: 2Gi}
      securityContext:
        runAsNonRoot: true
        readOnlyRootFilesystem: true
        allowPrivilegeEscalation: false
        capabilities: {drop: [ALL]}
