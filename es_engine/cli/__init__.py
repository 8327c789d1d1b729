"""The commands. Each has a file that parses its flags, calls the library and prints the result."""
