# Writes a corpus to the store. For a real one: [icbhi, URL, s3://lungs/icbhi, --side-file, URL, ...]
resources: [../base]
nameSuffix: -prepare
patches:
  - patch: |
      apiVersion: batch/v1
      kind: Job
      metadata: {name: rsc}
      spec:
        template:
          spec:
            containers:
              - name: main
                command: [rsc, prepare]
                args: [synthetic, "s3://lungs/synthetic"]
                resources:
                  requests: {cpu: "4", memory: 2Gi, ephemeral-storage: 15Gi} # a corpus, zipped and unpacked
                  limits: {memory: 2Gi}
