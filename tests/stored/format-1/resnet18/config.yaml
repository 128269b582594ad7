data:
- data
out: resnet18
ood: null
init: null
seed: 0
labels: classes
audio:
  backbone: resnet18
  weights: timm/resnet18.a1_in1k
  scale: 32768.0
  mel:
    rate: 8000
    bins: 48
    low_hz: 50.0
    high_hz: 2500.0
    window: 0.032
    hop: 0.0125
text:
  backbone: null
  weights: null
direct:
  backbone: null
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
  seconds: 2.25
  crop: centre
  fade: 0.0
  cut_long: false
pairs:
  share: 0.0
  singles: 1.0
  negatives: hard
augment:
  balance: false
  shift: false
  response_db: 0.0
  mask: 0.0
matching:
  weight: 0.0
train:
  epochs: 8
  max_steps: 1
  batch_size: 4
  optimizer: adamw
  lr: 0.001
  text_lr_scale: 1.0
  head_lr_scale: 1.0
  warmup_steps: 50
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
  workers: 0
  cache: null
  cache_gb: 20.0
