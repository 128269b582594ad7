# One run on several nodes, with a Pod a node. The run is in recipe.yaml.
resources: [../train, service.yaml]
nameSuffix: -nodes
configMapGenerator:
  - name: rsc-recipe
    behavior: replace
    files: [recipe.yaml]
patches:
  - path: job.yaml
