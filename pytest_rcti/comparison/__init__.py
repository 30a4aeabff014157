"""RCTI, its classes and its intervals, from two tests' energy and scores. It needs no pytest."""
