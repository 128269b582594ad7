# SG-SCL with the values of its authors' script. Their averaging of old and new weights halves its rate of 5e-5.
extends: ce-ast
clip: {seconds: 8, crop: start, fade: 0.0625}
train: {batch_size: 8}
objectives:
  sgscl: {class: rsc_dist.methods.sgscl.SgScl, weight: 1.0, temperature: 0.06, column: device}
