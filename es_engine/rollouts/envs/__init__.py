"""Making the user's environment, and what can be read from it."""
