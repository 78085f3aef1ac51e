"""Showing results: tables, figures, the face policy, published figures, and batches of notebooks."""
