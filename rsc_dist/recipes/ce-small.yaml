# Plain cross-entropy on the first three stages of an ImageNet ResNet-18. Sized for a CPU.
# Like the papers' recipes, it trains on all of `train` and keeps the last epoch.
audio:
  backbone: resnet14
  weights: timm/resnet18.a1_in1k
  mel: {rate: 4000, bins: 32, high_hz: 2000, hop: 0.02}
clip: {seconds: 4}
augment: {shift: true, speed: 0.1, response_db: 6, mask: 0.15}
train: {epochs: 8, batch_size: 32, lr: 1.0e-3, warmup_steps: 50, weight_decay: 0.05}
validation: {share: 0}
