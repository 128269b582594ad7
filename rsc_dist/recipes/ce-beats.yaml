# PC-MCL's baseline on BEATs. The paper gives no training values; these are those of its authors' PAFA,
# with the rate of 5e-5 halved, as the averaging of old and new weights there halves it.
audio: {backbone: beats, weights: BEATs_iter3_plus_AS2M.pt}
clip: {seconds: 5, crop: centre}
train: {optimizer: adam, lr: 2.5e-5, epochs: 50, batch_size: 32}
validation: {share: 0}
score: {best_on_test: true}
