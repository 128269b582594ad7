# Patch-Mix CL on ce-small's backbone. Sized for a CPU.
extends: ce-small
objectives:
  patchmix: {class: rsc_dist.methods.patchmix.PatchMix}
