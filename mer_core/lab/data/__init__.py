"""From folders and sheets to a Dataset of Clips. Nothing here writes to a dataset."""
