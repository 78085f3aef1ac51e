"""Your own video: saved models, spotting, and magnified video."""
