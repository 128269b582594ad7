# PAFA on ce-small's backbone. Sized for a CPU.
extends: ce-small
objectives:
  pafa: {class: rsc_dist.methods.pafa.Pafa}
