# BTS-CARD on ce-small's backbone, with a frozen MiniLM as both text encoders. Sized for a CPU.
extends: ce-small
text: {backbone: sentence, weights: sentence-transformers/all-MiniLM-L6-v2}
direct: {backbone: bert, weights: sentence-transformers/all-MiniLM-L6-v2}
train: {text_lr_scale: 0, head_lr_scale: 30}
