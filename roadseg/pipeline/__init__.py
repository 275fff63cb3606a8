"""The implementation of the commands and the Python API: job planning, block-wise inference and output."""
