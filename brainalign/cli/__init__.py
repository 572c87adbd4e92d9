"""The `brainalign` command."""
