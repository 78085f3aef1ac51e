"""Running fits: the store and its keys, the scheduler, local workers and clusters."""

KINDS = ("folds", "weights", "inputs", "surveys", "demo")  # of the store's entries
