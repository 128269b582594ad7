# Each recipe as it ships, so their lengths differ. small.yaml gives them the same number of steps.
title: The small recipes at full length
seeds: [0, 1, 2]
variants:
  CE: {recipe: ce-small}
  BTS-CARD: {recipe: bts-card-small}
  PC-MCL: {recipe: pcmcl-small}
  best-small: {recipe: best-small}
