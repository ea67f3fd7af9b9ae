"""The network, and the methods that fit and train it."""
