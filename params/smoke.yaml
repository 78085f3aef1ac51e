# Just enough to run every notebook in the tests. The scores mean nothing.
name: smoke
demo:
  subjects: 3
  clips: 3
dual_branch:
  size: 32
  epochs: 1
directed:
  epochs: 1
madfn:
  backbone: nano
  size: 16
  frames_per_clip: 1
  frame_epochs: 1
  onset_epochs: 1
  epochs: 1
keep:
  pretraining: true
baselines:
  off_apexnet: { epochs: 1 }
  ststnet: { epochs: 2 }
