# PC-MCL on BEATs.
extends: ce-beats
labels: three
clip: {seconds: 10}
pairs: {share: 1, singles: 1, negatives: hard}
matching: {weight: 0.1}
