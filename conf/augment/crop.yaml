name: crop
