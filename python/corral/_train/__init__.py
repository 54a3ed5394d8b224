"""The inside of corral.train."""
