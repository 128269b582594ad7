# PC-MCL's baseline on AST.
extends: ce-beats
audio: {backbone: ast, weights: MIT/ast-finetuned-audioset-10-10-0.4593}
