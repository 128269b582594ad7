# How far does each method fall when a ward's beeping that predicted the label stops doing so?
# `python -m tests.benchmarks.shortcut` makes the data: give beep/planted as --data and beep/swapped as --ood.
# The measure is the fall from test to ood. With beep/random as --data, the same rows have no shortcut to learn.
title: A planted beep
seeds: [0]
variants:
  Audio alone: {recipe: ce-small, train.max_steps: 240, validation.share: 0}
  BTS: {recipe: bts-card-small, train.max_steps: 240, validation.share: 0, direct: {backbone: null, weights: null}}
  BTS-CARD: {recipe: bts-card-small, train.max_steps: 240, validation.share: 0}
  Audio alone with debias.by: {recipe: ce-small, train.max_steps: 240, validation.share: 0, debias.by: [ward]}
  best-small: {recipe: best-small, train.epochs: 3, train.warmup_steps: 100}
  best-small with debias.by: {recipe: best-small, train.epochs: 3, train.warmup_steps: 100, debias.by: [ward]}
