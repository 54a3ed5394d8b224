"""The parts of corral.search."""
