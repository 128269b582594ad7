# PAFA with the values of its authors' script, but for audio.scale, which is that of BEATs' pretraining.
extends: ce-beats
clip: {crop: start, fade: 0.0625}
train: {epochs: 100}
objectives:
  pafa: {class: rsc_dist.methods.pafa.Pafa, pcsl: 50.0, gpal: 0.0005}
