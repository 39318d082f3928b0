"""The run folder, rounds, resuming, the label store and export."""
