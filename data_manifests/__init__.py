"""The built-in manifests."""
