# The paper chose 0.1 by a search on validation, and so does this.
title: "PC-MCL: the weight of the matching loss"
recipe: pcmcl-beats
seeds: [0, 1, 2, 3, 4]
overrides: {validation.share: 0.15, score: {test: false, best_on_test: false}}
grid:
  matching.weight: [0, 0.01, 0.1, 0.5, 1]
