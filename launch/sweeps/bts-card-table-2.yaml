title: "BTS-CARD, Table 2: main results"
seeds: [0, 1, 2, 3, 4]
variants:
  AST: {recipe: ce-ast}
  Patch-Mix CL: {recipe: patchmix-ast}
  SG-SCL: {recipe: sgscl-ast}
  Audio-CLAP: {recipe: audio-clap}
  BTS: {recipe: bts}
  BTS-CARD: {recipe: bts-card}
  # The released code halves the rate by averaging weights, and its KL term has no gradient.
  BTS-CARD as released: {recipe: bts-card, train.lr: 2.5e-5, card.kl: 0}
published:
  AST: {test: [77.14, 41.97, 59.55], ood: [69.62, 32.65, 51.13]}
  Patch-Mix CL: {test: [81.66, 43.07, 62.37], ood: [62.69, 39.33, 51.01]}
  SG-SCL: {test: [79.87, 43.55, 61.71], ood: [81.06, 22.62, 51.84]}
  Audio-CLAP: {test: [80.85, 44.67, 62.56], ood: [70.67, 41.90, 56.29]}
  BTS: {test: [81.40, 45.67, 63.54], ood: [67.50, 39.33, 53.42]}
  BTS-CARD: {test: [84.42, 44.83, 64.63], ood: [82.02, 41.90, 61.96]}
