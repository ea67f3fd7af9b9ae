name: balanced_softmax
