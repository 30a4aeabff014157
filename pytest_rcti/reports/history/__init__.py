"""The formats of `pytest-rcti history`. Each is a function from a `History` to text."""
