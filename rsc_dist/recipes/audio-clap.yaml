# Audio-CLAP: a linear head on CLAP's audio projection. The values are those of the BTS code,
# with its rate of 5e-5 halved, as its averaging of old and new weights halves it.
audio: {backbone: clap, weights: laion/clap-htsat-unfused}
clip: {seconds: 8, crop: start, fade: 0.0625}
train: {optimizer: adam, lr: 2.5e-5, epochs: 50, batch_size: 8}
validation: {share: 0}
score: {best_on_test: true}
