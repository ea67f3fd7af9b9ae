name: oversample
