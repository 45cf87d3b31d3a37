"""`Loader`: batches made ahead on threads."""
