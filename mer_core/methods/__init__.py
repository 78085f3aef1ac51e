"""A file for each paper, the baselines, your own methods, their inputs, and the one training loop."""
