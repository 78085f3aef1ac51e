# A first look at real data, in minutes on a laptop. Scores are not comparable with the paper's.
name: quick
dual_branch:
  size: 32 # a twelfth of the paper's pixels
  epochs: 12
  halve_after: 8
