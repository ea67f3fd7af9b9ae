"""From files to pixels in the cache. Start at `store`."""
