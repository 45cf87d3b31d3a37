"""The race on language-model data: three sources, mixed and packed into rows."""
