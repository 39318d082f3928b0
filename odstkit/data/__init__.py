"""Readers, the packed image store, tasks and manifests."""
