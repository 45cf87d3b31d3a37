"""The race against rival loaders. `scenarios/peers.py` starts it."""
