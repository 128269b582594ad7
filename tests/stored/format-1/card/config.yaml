data:
- data
out: card
ood: null
init: null
seed: 0
labels: classes
audio:
  backbone: tiny
  weights: null
  scale: 32768.0
  mel:
    rate: 4000
    bins: 32
    low_hz: 50.0
    high_hz: 2000.0
    window: 0.016
    hop: 0.01
text:
  backbone: tiny
  weights: null
direct:
  backbone: tiny
  weights: null
card:
  counterfactual: 1.0
  kl: 1.0
  alpha: 0.0
  dropout: 0.1
  adversary:
    age: 0.0
    sex: 0.0
    location: 0.01
    device: 0.1
prompt:
  attributes:
  - age
  - sex
  - location
  - device
  placeholders: 0.25
clip:
  seconds: 2.0
  crop: start
  fade: 0.0625
  cut_long: false
pairs:
  share: 0.0
  singles: 1.0
  negatives: hard
matching:
  weight: 0.0
train:
  epochs: 12
  max_steps: 1
  batch_size: 24
  optimizer: adamw
  lr: 0.004
  text_lr_scale: 0.2
  head_lr_scale: 10.0
  warmup_steps: 0
  weight_decay: 1.0e-06
  clip_norm: null
  precision: auto
  accumulation: 1
  checkpoint_every: null
  checkpoint_minutes: 5.0
  log_every: 10
validation:
  share: 0.0
  seed: 0
score:
  test: true
  best_on_test: false
  batch_size: 32
stream:
  window_gb: 4.0
  lanes: 1
  workers: null
  cache: null
  cache_gb: 20.0
