"""CPU inference in OpenVINO. This package does not import torch."""
