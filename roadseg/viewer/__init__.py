"""The offline HTML map of `roadseg view`."""
