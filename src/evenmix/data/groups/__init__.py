"""Which pictures show the same thing, and so must stay in one part of a split."""
