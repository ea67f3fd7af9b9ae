"""Using a saved model. Nothing here imports Hydra or Lightning."""
