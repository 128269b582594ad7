# The whole BTS-CARD paper. Give ICBHI as --data and SPRSound as --ood.
include: [bts-card-table-2.yaml, bts-card-table-3.yaml, bts-card-table-4.yaml, bts-card-figure-3.yaml]
