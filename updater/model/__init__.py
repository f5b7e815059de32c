"""The values that every other room speaks in. Nothing here does I/O."""
