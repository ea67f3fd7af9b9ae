"""Train an image classifier from a small, imbalanced set of photos."""
