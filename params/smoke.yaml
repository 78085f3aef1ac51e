# Just enough to run every notebook in the tests. The scores mean nothing.
name: smoke
demo:
  subjects: 3
  clips: 3
dual_branch:
  size: 32
  epochs: 1
