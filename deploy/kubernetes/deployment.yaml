# Serves the repository in the volume claim batchd-models. Put in the name under which you pushed the image.
# To serve a model of the Hugging Face hub, add hf://ORG/NAME@COMMIT to the arguments.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: batchd
spec:
  selector:
    matchLabels: {app: batchd}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 25%}
  template:
    metadata:
      labels: {app: batchd}
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8000"
    spec:
      automountServiceAccountToken: false
      # More than shutdown_delay and shutdown_timeout together.
      terminationGracePeriodSeconds: 45
      containers:
        - name: batchd
          image: batchd:0.1.0
          args:
            - serve
            - /models
            - --listen=0.0.0.0:8000
            # Requests go on arriving until every node has heard that the pod is stopping.
            - --set=server.shutdown_delay=10s
            - --set=server.shutdown_timeout=30s
            - --set=server.poll_interval=30s
          env:
            - name: HF_TOKEN
              valueFrom:
                secretKeyRef: {name: batchd-hub, key: token, optional: true}
          ports:
            - {name: inference, containerPort: 8000}
          # batchd answers nothing until the models on disk are loaded. This gives them ten minutes.
          # While it downloads others it is live, and not ready.
          startupProbe:
            httpGet: {path: /v2/health/live, port: inference}
            periodSeconds: 1
            failureThreshold: 600
          livenessProbe:
            httpGet: {path: /v2/health/live, port: inference}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /v2/health/ready, port: inference}
            periodSeconds: 2
            timeoutSeconds: 2
          # threads and max_memory follow these limits.
          resources:
            limits: {cpu: "2", memory: 2Gi}
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: models, mountPath: /models, readOnly: true}
            - {name: hub, mountPath: /var/cache/batchd}
      volumes:
        - name: models
          persistentVolumeClaim: {claimName: batchd-models, readOnly: true}
        - name: hub
          emptyDir: {}
---
apiVersion: v1
kind: Service
metadata:
  name: batchd
spec:
  selector: {app: batchd}
  ports:
    - {name: http, port: 8000, targetPort: inference, appProtocol: http}
    - {name: grpc, port: 8001, targetPort: inference, appProtocol: kubernetes.io/h2c}
---
# While a model on the volume is broken, the pods that serve stay ready and new ones do not become so.
# This keeps a drain of nodes from replacing the former with the latter.
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: batchd
spec:
  selector:
    matchLabels: {app: batchd}
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
---
# The metric comes from the rule in prometheus-adapter.yaml.
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: batchd
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: batchd}
  minReplicas: 2
  maxReplicas: 10
  metrics:
    - type: Pods
      pods:
        metric: {name: batchd_mean_queue_seconds}
        target: {type: AverageValue, averageValue: 50m} # 50 ms
  # Queue time rises steeply near full load, so the autoscaler's proportional step would overshoot.
  behavior:
    scaleUp:
      policies: [{type: Pods, value: 2, periodSeconds: 60}]
    scaleDown:
      policies: [{type: Pods, value: 1, periodSeconds: 120}]
