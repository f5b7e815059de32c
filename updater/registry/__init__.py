"""The only code that talks to registries."""
