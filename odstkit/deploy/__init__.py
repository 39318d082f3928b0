"""What leaves a result: exported images, tables and standalone models."""
