apiVersion: batch/v1
kind: Job
metadata:
  name: rsc
  labels: {app.kubernetes.io/name: rsc-dist}
spec:
  backoffLimit: 6
  podFailurePolicy:
    rules:
      # Pre-emption uses up no retry, and a user's mistake gets none.
      - action: Ignore
        onPodConditions: [{type: DisruptionTarget, status: "True"}]
      - action: FailJob
        onExitCodes: {operator: In, values: [2]}
  template:
    metadata:
      labels: {app.kubernetes.io/name: rsc-dist}
    spec:
      restartPolicy: Never
      terminationGracePeriodSeconds: 300
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        runAsGroup: 1000
        fsGroup: 1000
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: main
          image: rsc-dist
          envFrom: [{secretRef: {name: rsc-store}}]
          env:
            - {name: HOME, value: /cache}
            - {name: XDG_CACHE_HOME, value: /cache}
            - {name: TORCH_ELASTIC_SHUTDOWN_TIMEOUT, value: "300"}
            - {name: RSC_CORES, valueFrom: {resourceFieldRef: {resource: requests.cpu}}}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: cache, mountPath: /cache}
            - {name: tmp, mountPath: /tmp}
            - {name: shm, mountPath: /dev/shm}
      volumes:
        - {name: cache, emptyDir: {sizeLimit: 30Gi}}
        - {name: tmp, emptyDir: {}}
        - {name: shm, emptyDir: {medium: Memory, sizeLimit: 16Gi}}
