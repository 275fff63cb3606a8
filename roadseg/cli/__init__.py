"""The command-line interface. Each command parses its options, calls the pipeline and prints the result."""
