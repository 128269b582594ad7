title: "PC-MCL, Table 4: two labels against three"
recipe: pcmcl-beats
seeds: [0, 1, 2, 3, 4]
variants:
  Two labels: {labels: two}
  Three labels: {}
published:
  Two labels: {test: [null, null, 60.42]}
  Three labels: {test: [79.04, 51.71, 65.37]}
