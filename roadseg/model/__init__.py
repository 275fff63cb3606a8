"""The PathMamba model, its weights file and inference. This package imports no geospatial library."""
