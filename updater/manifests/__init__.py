"""Finds where a Git repository sets a container's image, and edits that value. Nothing here pushes."""
