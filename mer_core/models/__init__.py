"""Networks and nothing else: no files, no training."""
