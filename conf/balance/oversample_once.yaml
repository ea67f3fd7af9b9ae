# The published draw: made once, with replacement, so it never shows about a quarter of the pictures.
name: oversample
keep_all: false
redraw: false
