# One run on several GPUs of one node. The run is in recipe.yaml.
resources: [../base]
nameSuffix: -train
configMapGenerator:
  - name: rsc-recipe
    files: [recipe.yaml]
patches:
  - path: job.yaml
replacements:
  - source: {kind: Job, fieldPath: "spec.template.spec.containers.[name=main].image"}
    targets:
      - select: {kind: Job}
        fieldPaths: ["spec.template.spec.initContainers.[name=check].image"]
