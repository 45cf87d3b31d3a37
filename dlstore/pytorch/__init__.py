"""The samplers, which are subclasses of torch's."""
