"""Running a search: its records, the scores that its decisions need, and the submission of its runs."""
