# BTS-CARD on encoders that need no download. For the demo and for tests.
audio:
  backbone: tiny
  mel: {rate: 4000, bins: 32, high_hz: 2000, window: 0.016, hop: 0.01}
text: {backbone: tiny}
direct: {backbone: tiny}
clip: {seconds: 2, crop: start, fade: 0.0625}
train: {epochs: 12, batch_size: 24, lr: 4.0e-3, text_lr_scale: 0.2, head_lr_scale: 10}
