# How far does each method fall when a device name that predicted the label stops doing so?
# `python -m tests.benchmarks.shortcut` makes the data: give name/planted as --data and name/swapped as --ood.
# The measure is the fall from test to ood. With name/random as --data, the same rows have no shortcut to learn.
title: A planted device name
seeds: [0]
overrides: {train.max_steps: 240, validation.share: 0}
variants:
  Audio alone: {recipe: ce-small}
  BTS: {recipe: bts-card-small, direct: {backbone: null, weights: null}}
  BTS-CARD: {recipe: bts-card-small}
  BTS with debias.by: {recipe: bts-card-small, direct: {backbone: null, weights: null}, debias.by: [device]}
  BTS-CARD with debias.by: {recipe: bts-card-small, debias.by: [device]}
