# Every table and figure from generated faces, in some minutes on two cores.
name: demo
dual_branch:
  size: 32 # the drawn faces hold little finer detail
  epochs: 20
  halve_after: 14
  batch_size: 8 # 35 training clips would give only three steps an epoch at 16
directed:
  epochs: 15
  batch_size: 8
madfn:
  backbone: micro
  size: 32 # 8 × 8 patches, of which 16 are kept
  frames_per_clip: 2 # a clip's frames are nearly alike
  frame_epochs: 12
  onset_epochs: 8
  pretraining_rate: 0.003 # from random weights, which want far higher rates than ImageNet's
  pretraining_batch_size: 16
  epochs: 15
  encoder_rate: 0.0002
  head_rate: 0.01
pretrain_on: others # once for each dataset, on the other licensed datasets given, and not once for each fold
keep:
  pretraining: true # small, and shared between notebooks
baselines:
  off_apexnet: { epochs: 5 } # its wide layers make it by far the slowest baseline
