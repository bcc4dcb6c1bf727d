"""Tables of scores, and their output as text, CSV, JSON, Markdown and LaTeX."""
