# Patch-Mix CL with the values of its authors' script. Their averaging of old and new weights halves its rate of 5e-5.
extends: ce-ast
clip: {seconds: 8, crop: start, fade: 0.0625}
train: {batch_size: 8}
objectives:
  patchmix: {class: rsc_dist.methods.patchmix.PatchMix, weight: 1.0, temperature: 0.06}
