# DeepSpeed ZeRO-1, which divides the optimiser's state among the GPUs. Needs rsc-dist[deepspeed].
# Precision, accumulation and clipping come from the recipe.
compute_environment: LOCAL_MACHINE
distributed_type: DEEPSPEED
num_machines: 1
num_processes: 2
deepspeed_config:
  zero_stage: 1
  deepspeed_multinode_launcher: standard
