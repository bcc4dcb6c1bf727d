"""Container images: how they are named, described, built and pinned to a digest."""
