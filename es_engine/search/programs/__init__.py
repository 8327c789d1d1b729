"""An outside program as an objective, which `es-minimize` runs from a TOML file."""
