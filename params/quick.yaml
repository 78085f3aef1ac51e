# A first look at real data, in minutes on a laptop. Scores are not comparable with the paper's.
name: quick
dual_branch:
  size: 32 # a twelfth of the paper's pixels
  epochs: 10
  halve_after: 7
  # The paper has none of these three. Without them, real head motion and unequal classes leave it at chance.
  align: true
  balanced: true
  augment: true
directed:
  epochs: 15
madfn:
  backbone: micro
  size: 32
  frames_per_clip: 2 # a clip's frames are nearly alike
  frame_epochs: 4
  onset_epochs: 2
  pretraining_rate: 0.003 # from random weights, which want far higher rates than ImageNet's
  pretraining_batch_size: 16
  balanced: true # as the baselines are
  epochs: 4 # with more, it learns the faces by heart
  encoder_rate: 0.0002
  head_rate: 0.01
pretrain_on: others # once for each dataset, on the other licensed datasets given, and not once for each fold
keep:
  pretraining: true # small, and shared between notebooks
baselines:
  off_apexnet: { epochs: 5 } # its wide layers make it by far the slowest baseline
