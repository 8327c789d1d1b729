"""From an environment and a policy to episodes."""
