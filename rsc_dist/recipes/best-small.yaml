# The recipe to start from on a CPU: whole recordings, less their median spectrum, on part of an ImageNet ResNet-18.
recording: {enabled: true, shortest_epoch: 640}
audio:
  backbone: timm
  weights: timm/resnet18.a1_in1k
  stages: 4
  mel: {rate: 4000, bins: 32, low_hz: 70, high_hz: 1400, hop: 0.012, subtract_median: true}
clip: {seconds: 9.216}
augment: {speed: 0.1, background: 0.4, response_db: 9, mask: 0.12}
debias: {by: [device]}
train: {epochs: 10, batch_size: 8, lr: 1.0e-3, warmup_steps: 300, weight_decay: 0.05, clip_norm: 2}
validation: {choose_epoch: false}
