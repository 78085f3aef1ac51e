"""Running fits: the store and its keys, the scheduler, local workers and clusters."""
