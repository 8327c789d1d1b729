"""Settings, presets, the run loop and its trainers."""
