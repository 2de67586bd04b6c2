"""Readers that all yield one schema, the feature cache, and generated scenes."""
