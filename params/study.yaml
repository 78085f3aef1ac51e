# The study on public data, which `make study` runs: PEDFE, and the real flow of MEGC2019's clips.
name: study
folds: { pedfe: 5 } # the flow's 68 subjects are held out one at a time, as in the literature
brief: [0.2, whole]
show_subjects: [pedfe/01, pedfe/03, pedfe/10]
dual_branch:
  size: 32
  epochs: 15
  halve_after: 10
  # The paper has none of these three. PEDFE's heads move freely, and its classes are unequal.
  align: true
  balanced: true
  augment: true
madfn:
  backbone: micro
  size: 32
  frames_per_clip: 2 # a clip's frames are nearly alike
  frame_epochs: 3
  onset_epochs: 5
  pretraining_rate: 0.003 # from random weights, which want far higher rates than ImageNet's
  balanced: true # as the baselines are
  epochs: 30 # with fewer, the image path stays at chance
  batch_size: 32
  encoder_rate: 0.003
keep:
  pretraining: true # small, and shared between notebooks
