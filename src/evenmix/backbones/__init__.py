"""Pretrained networks: building them, reading features from them, and running them fast."""
