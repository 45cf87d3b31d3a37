"""Formats that are text: CSV, JSON, JSON Lines and plain lines."""
