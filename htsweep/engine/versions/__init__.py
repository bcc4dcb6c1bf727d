"""What each run depended on, whether that has changed, and which runs may therefore be averaged."""
