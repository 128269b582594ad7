# Run it from the repository's root, so that the classes can be imported.
audio:
  backbone: examples.dilated.Dilated
  args: {width: 32}
objectives:
  supcon: {class: examples.supcon.SupCon, weight: 0.2}
clip: {seconds: 2}
train: {epochs: 8, lr: 3.0e-3}
