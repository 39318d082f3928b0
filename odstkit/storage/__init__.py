"""Files that survive a kill, the cache, and keys made from content."""
