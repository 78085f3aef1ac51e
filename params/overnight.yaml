# For one GPU and one night: the magnification paper as published, and MADFN on a smaller backbone.
name: overnight
madfn:
  backbone: S/16 # a fourteenth of the paper's L/16
  frames_per_clip: 8 # a clip's frames are nearly alike
  frame_epochs: 10
  epochs: 20
pretrain_on: others # once per dataset, on the other licensed datasets given, in place of once per fold
keep:
  pretraining: true
