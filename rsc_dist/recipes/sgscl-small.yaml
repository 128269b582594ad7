# SG-SCL on ce-small's backbone. Sized for a CPU.
extends: ce-small
objectives:
  sgscl: {class: rsc_dist.methods.sgscl.SgScl}
