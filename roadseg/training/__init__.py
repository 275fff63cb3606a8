"""Model training: datasets, losses, the optimizer and the training loop."""
