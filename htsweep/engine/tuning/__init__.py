"""Running a search: the scores that its decisions need, the submission of its runs, and its table of verdicts."""
