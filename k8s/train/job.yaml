apiVersion: batch/v1
kind: Job
metadata: {name: rsc}
spec:
  template:
    spec:
      # runtimeClassName: nvidia # on k3s, and wherever else NVIDIA's runtime is not the default
      tolerations: [{key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}]
      # The launcher turns every failure into status 1, so mistakes are looked for first, with `rsc` alone.
      initContainers:
        - name: check
          image: rsc-dist
          command: [rsc, preview, --recipe, /etc/rsc/recipe.yaml, --world, "2"]
          envFrom: [{secretRef: {name: rsc-store}}]
          env: [{name: XDG_CACHE_HOME, value: /cache}, {name: RSC_CORES, value: "2"}]
          resources:
            requests: {cpu: "2", memory: 8Gi}
            limits: {memory: 8Gi}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: recipe, mountPath: /etc/rsc}
            - {name: cache, mountPath: /cache}
            - {name: tmp, mountPath: /tmp}
            - {name: shm, mountPath: /dev/shm}
      containers:
        - name: main
          command:
            - accelerate
            - launch
            - --config_file=launch/multi-gpu.yaml
            - --num_processes=2 # the number of GPUs, here, in --world above, and in RSC_GPUS and the limit below
            - --module
            - rsc_dist.train
            - --recipe=/etc/rsc/recipe.yaml
          env: [{name: RSC_GPUS, value: "2"}] # a Pod that finds fewer fails, and does not train on the CPU
          resources:
            requests: {cpu: "16", memory: 64Gi, ephemeral-storage: 35Gi} # /cache, and a checkpoint in /tmp
            limits: {memory: 64Gi, nvidia.com/gpu: 2}
          volumeMounts: [{name: recipe, mountPath: /etc/rsc}]
      volumes: [{name: recipe, configMap: {name: rsc-recipe}}]
