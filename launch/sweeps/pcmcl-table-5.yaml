title: "PC-MCL, Table 5: negatives for patient matching"
recipe: pcmcl-beats
seeds: [0, 1, 2, 3, 4]
variants:
  Random negatives: {pairs.negatives: random}
  Hard negatives: {}
published:
  Hard negatives: {test: [79.04, 51.71, 65.37]}
