"""The one training loop, with its batches, augmentation, device and precision."""
