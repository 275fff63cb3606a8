"""The parsers behind `formats/reader.py`. Each returns the unfiltered contents of one kind of source."""
