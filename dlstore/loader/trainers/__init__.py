"""What Lightning and Accelerate do to a DataLoader, done to a `Loader`."""
