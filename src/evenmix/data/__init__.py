"""From a place on disk to training batches."""
