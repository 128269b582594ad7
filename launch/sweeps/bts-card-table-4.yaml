title: "BTS-CARD, Table 4: debiased attributes"
recipe: bts-card
seeds: [0, 1, 2, 3, 4]
# The paper gives no weight for age or sex. They get the device's.
variants:
  Age: {card.adversary: {age: 0.1, location: 0, device: 0}}
  Sex: {card.adversary: {sex: 0.1, location: 0, device: 0}}
  Location: {card.adversary: {device: 0}}
  Device: {card.adversary: {location: 0}}
  Age and sex: {card.adversary: {age: 0.1, sex: 0.1, location: 0, device: 0}}
  Age, location and device: {card.adversary: {age: 0.1}}
  Location and device: {}
published:
  Age: {test: [88.92, 38.49, 63.70], ood: [80.10, 46.27, 63.18]}
  Sex: {test: [79.61, 47.24, 63.42], ood: [76.44, 33.16, 54.80]}
  Location: {test: [83.72, 41.38, 62.55], ood: [83.65, 40.10, 61.88]}
  Device: {test: [83.22, 45.11, 64.17], ood: [73.37, 47.04, 60.20]}
  Age and sex: {test: [77.20, 51.06, 64.13], ood: [58.56, 60.15, 59.36]}
  Age, location and device: {test: [81.32, 45.45, 63.39], ood: [87.02, 29.31, 58.16]}
  Location and device: {test: [84.42, 44.83, 64.63], ood: [82.02, 41.90, 61.96]}
