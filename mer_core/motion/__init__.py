"""From frames to arrays. No torch, no files."""
