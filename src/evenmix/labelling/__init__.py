"""Labelling: which pictures to show next, and the table of their labels."""
