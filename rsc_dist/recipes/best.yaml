# best-small's method on AST, for a GPU. It has never been run with the pretrained weights.
extends: best-small
audio: {backbone: ast, weights: MIT/ast-finetuned-audioset-10-10-0.4593, stages: null}
train: {epochs: 15, batch_size: 16, lr: 5.0e-5, head_lr_scale: 20}
