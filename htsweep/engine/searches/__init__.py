"""What carries a search on: its records, the scores that its decisions need, and the sending of its runs."""
