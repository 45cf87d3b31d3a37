"""Making batches from a view, or from samples."""
