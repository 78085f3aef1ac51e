"""A file for each paper, the baselines, and the inputs that they see."""
