"""The implementation of corral.train."""
