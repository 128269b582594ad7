# Five-fold cross-validation of best-small on the training patients.
title: best-small, five folds
recipe: best-small
seeds: [0]
folds: 5
overrides: {score.test: false}
