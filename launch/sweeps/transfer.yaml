# From one corpus to another: give ICBHI, or a part of it, as --data and SPRSound as --ood.
title: The small recipes on another corpus
seeds: [0]
variants:
  CE: {recipe: ce-small}
  best-small: {recipe: best-small}
