"""One runner for each kind of environment. A runner turns weights and seeds into episode results."""
