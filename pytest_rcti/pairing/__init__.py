"""Turn markers and test parameters into a plan of robust/baseline pairs."""
