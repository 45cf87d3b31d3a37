"""Stores in buckets and on web servers: their URLs, the providers, and the disk cache."""
