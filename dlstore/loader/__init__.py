"""`Loader`: batches made ahead, on threads or in worker processes."""
