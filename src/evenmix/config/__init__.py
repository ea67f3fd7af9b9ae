"""From what the user types to checked settings, through Hydra."""
