# The papers' main table at small size: give ICBHI as --data and SPRSound as --ood.
title: The papers' methods on the small backbone
seeds: [0, 1, 2]
variants:
  CE: {recipe: ce-small}
  BTS: {recipe: bts-card-small, direct: {backbone: null, weights: null}}
  BTS-CARD: {recipe: bts-card-small}
  PC-MCL: {recipe: pcmcl-small}
