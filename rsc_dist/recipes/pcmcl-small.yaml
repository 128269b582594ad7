# PC-MCL on ce-small's backbone. Sized for a CPU.
# Each half of a pair is as long as ce-small's clip, which holds 87% of ICBHI's training cycles whole.
extends: ce-small
labels: three
clip: {seconds: 8}
pairs: {share: 1}
matching: {weight: 0.1}
train: {epochs: 3}
