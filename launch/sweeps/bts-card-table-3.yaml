title: "BTS-CARD, Table 3: ablations"
recipe: bts-card
seeds: [0, 1, 2, 3, 4]
variants:
  Without (a) counterfactual debiasing: {card.counterfactual: 0, card.kl: 0}
  Without (b) the adversary: {card.adversary: {location: 0, device: 0}}
  Without (c) placeholders: {prompt.placeholders: 0}
  Full: {}
published:
  Without (a) counterfactual debiasing: {test: [83.49, 43.02, 63.25], ood: [70.83, 46.27, 58.55]}
  Without (b) the adversary: {test: [82.84, 45.94, 64.33], ood: [72.50, 46.27, 59.39]}
  Without (c) placeholders: {test: [83.55, 43.81, 63.68], ood: [66.99, 47.73, 56.96]}
  Full: {test: [84.42, 44.83, 64.63], ood: [82.02, 41.90, 61.96]}
