# Every table and figure from generated faces, in a few minutes on two cores.
name: demo
dual_branch:
  size: 48 # the drawn faces hold little finer detail
  epochs: 20
  halve_after: 14
  batch_size: 8 # 35 training clips would give only three steps an epoch at 16
