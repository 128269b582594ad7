# The run: any recipe's settings, with its data and its folder.
extends: pcmcl-tiny
data: s3://lungs/synthetic
out: s3://lungs/runs/multi-node
