name: weighted
