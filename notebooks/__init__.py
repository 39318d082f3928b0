"""The notebooks that `odstkit lab` copies out."""
