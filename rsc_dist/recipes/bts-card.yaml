# BTS-CARD as its paper gives it.
extends: bts
direct: {backbone: bert, weights: nlpie/tiny-clinicalbert}
prompt: {placeholders: 0.25}
card:
  counterfactual: 1
  kl: 1
  alpha: 0
  adversary: {location: 0.01, device: 0.1}
train: {optimizer: adamw, lr: 5.0e-5, epochs: 30}
