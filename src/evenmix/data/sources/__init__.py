"""From a place on disk, or a URL, to labelled files. Start at `find`."""
