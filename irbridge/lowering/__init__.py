"""Rewrites that name no format, and the legaliser that applies them for a target."""
