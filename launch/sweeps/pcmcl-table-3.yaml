title: "PC-MCL, Table 3: its parts"
recipe: pcmcl-beats
seeds: [0, 1, 2, 3, 4]
variants:
  CE: {recipe: ce-beats}
  Multi-label alone: {recipe: ce-beats, labels: three}
  Concatenation alone: {labels: classes, matching.weight: 0}
  Both: {matching.weight: 0}
  Full: {}
published:
  CE: {test: [76.85, 48.79, 62.82]}
  Both: {test: [76.66, 51.91, 64.28]}
  Full: {test: [79.04, 51.71, 65.37]}
