"""Turning a meter's readings into energy, and interleaving two targets. No pytest imports."""
