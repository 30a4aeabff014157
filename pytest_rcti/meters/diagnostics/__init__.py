"""`pytest-rcti meter`: reports which devices this machine can meter, and how accurately."""
