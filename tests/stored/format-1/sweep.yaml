recipe: pcmcl-tiny
overrides: {train.max_steps: 2, validation.share: 0}
