"""Options, declared once for flags, TOML files and Python keywords.

An option is a field of a frozen class. The field gives its flag, its TOML key, its Python keyword,
and the help for all three. `pixel_options` and `label_options` have a class for each heading of
`--help`, `settings` puts those together for each command, and `resolve` fills them in.
"""
