"""Folds, their execution, the store and the metrics. Nothing here knows a particular method."""
