"""The suites. Each is a function from a `Bench` to Markdown, and `__main__` names them all."""
