# Takes a minute on a CPU, with no download. For trying out a cluster, and for the tests.
title: Both methods, tiny
seeds: [0]
overrides: {train.max_steps: 100}
variants:
  PC-MCL: {recipe: pcmcl-tiny}
  BTS-CARD: {recipe: bts-card-tiny}
