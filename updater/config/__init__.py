"""Reads the config file, says clearly what is wrong with it, and builds the parts that it describes."""
