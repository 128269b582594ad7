# PC-MCL on a three-layer network that needs no download. For the demo and for tests.
labels: three
audio:
  backbone: tiny
  mel: {rate: 4000, bins: 32, high_hz: 2000, window: 0.016, hop: 0.01}
clip: {seconds: 3}
pairs: {share: 1}
matching: {weight: 0.1}
train: {epochs: 8, batch_size: 24, lr: 4.0e-3}
