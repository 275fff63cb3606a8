"""Road networks: extraction from rasters, clean-up, and vector file formats."""
