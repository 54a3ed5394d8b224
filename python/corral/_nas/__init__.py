"""The parts of corral.nas."""
