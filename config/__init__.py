"""The typed settings and their TOML file."""
