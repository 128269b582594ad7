# The same backbone and the same number of steps for each method.
title: The small recipes, 240 steps each
seeds: [0]
overrides: {train.max_steps: 240}
variants:
  CE: {recipe: ce-small}
  BTS-CARD: {recipe: bts-card-small}
  PC-MCL: {recipe: pcmcl-small}
  Patch-Mix CL: {recipe: patchmix-small}
  SG-SCL: {recipe: sgscl-small, objectives.sgscl.column: location}  # SPRSound has only one device
  PAFA: {recipe: pafa-small}
  best-small: {recipe: best-small, train.warmup_steps: 50}
