"""Warm starts: a template process does the heavy imports once, and forks the ranks."""
