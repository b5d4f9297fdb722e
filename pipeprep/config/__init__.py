"""Options, declared once for flags, TOML files and Python keywords."""
