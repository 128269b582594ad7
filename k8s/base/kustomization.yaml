# What the Jobs have in common. Set your image here.
resources: [job.yaml]
images:
  - name: rsc-dist
    newName: rsc-dist
    newTag: latest
