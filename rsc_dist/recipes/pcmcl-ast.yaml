# PC-MCL on AST.
extends: pcmcl-beats
audio: {backbone: ast, weights: MIT/ast-finetuned-audioset-10-10-0.4593}
