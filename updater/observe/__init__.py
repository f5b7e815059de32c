"""Scripts as controllers, and waiting for an object."""
