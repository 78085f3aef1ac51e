"""A small synthetic study that needs no download."""
