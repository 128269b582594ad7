# Every run scores all eleven alphas in one pass, so the figure needs no runs of its own.
title: "BTS-CARD, Figure 3: alpha"
recipe: bts-card
seeds: [0, 1, 2, 3, 4]
