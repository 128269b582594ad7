title: "PC-MCL, Table 2: main results"
seeds: [0, 1, 2, 3, 4]
variants:
  AST, CE: {recipe: ce-ast}
  AST, Patch-Mix CL: {recipe: patchmix-ast}
  AST, SG-SCL: {recipe: sgscl-ast}
  AST, PC-MCL: {recipe: pcmcl-ast}
  BEATs, CE: {recipe: ce-beats}
  BEATs, PAFA: {recipe: pafa-beats}
  BEATs, PC-MCL: {recipe: pcmcl-beats}
published:
  AST, CE: {test: [77.14, 41.97, 59.55]}
  AST, Patch-Mix CL: {test: [81.66, 43.07, 62.37]}
  AST, SG-SCL: {test: [79.87, 43.55, 61.71]}
  AST, PC-MCL: {test: [78.54, 46.05, 62.30]}
  BEATs, CE: {test: [76.85, 48.79, 62.82]}
  BEATs, PAFA: {test: [82.05, 47.63, 64.84]}
  BEATs, PC-MCL: {test: [79.04, 51.71, 65.37]}
