# best-small's method on a three-layer network that needs no download. For the demo and for tests.
recording: {enabled: true}
audio:
  backbone: tiny
  mel: {rate: 4000, bins: 32, high_hz: 2000, window: 0.016, hop: 0.01}
clip: {seconds: 6}
train: {epochs: 24, batch_size: 6, lr: 3.0e-3}
validation: {choose_epoch: false}
