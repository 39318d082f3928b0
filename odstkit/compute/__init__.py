"""Where and how to compute: the device, its precision and fast paths, and other processes."""
