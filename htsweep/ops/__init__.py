"""The operations behind the commands, which are also the Python API. They decide first, then act."""
