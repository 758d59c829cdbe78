"""Runs one local model for a dormouse worker, or downloads one. Package local is its other half."""
