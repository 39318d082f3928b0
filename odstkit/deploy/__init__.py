"""What leaves a run: predictions, exported images and standalone models."""
