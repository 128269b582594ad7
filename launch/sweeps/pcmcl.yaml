# The whole PC-MCL paper. Give ICBHI as --data.
include: [pcmcl-table-2.yaml, pcmcl-table-3.yaml, pcmcl-table-4.yaml, pcmcl-table-5.yaml]
