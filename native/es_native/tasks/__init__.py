"""Tasks that the episode loop steps without Python."""
