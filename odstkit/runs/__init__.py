"""Runs: self-training that is saved in a folder, step by step, so that it can be resumed and read."""
