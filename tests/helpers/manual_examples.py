"""The manual's examples, as a reader would type them.

A block with a title is a file to save. A `console` block is commands, each after `$ `, with all that they print;
`...` there stands for any text.
"""

import re
import subprocess

BLOCK = re.compile(r'^```(\w+)(?: title="(.*?)")?\n(.*?)^```$', re.M | re.S)


def followed(page, lab):
    """Yield each command of a page, with the output that the page shows and the output that it gave."""
    for kind, title, text in BLOCK.findall(page.read_text()):
        if title:
            lab.write(title, text)
        elif kind == "console":
            for step in re.split(r"^\$ ", text, flags=re.M)[1:]:
                command, _, shown = step.partition("\n")
                streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
                done = subprocess.run(["bash", "-c", command], cwd=lab.root, env=lab.env, timeout=420, **streams)
                yield command, shown, done.stdout


def shows(shown, printed):
    """Return whether the output matches the page, ignoring line breaks and the progress lines of a slow machine."""
    printed = re.sub(r"^\w+: \d+ of \d+ after \d.*\n", "", printed, flags=re.M)
    pattern = ".*?".join(re.escape(" ".join(part.split())) for part in shown.split("..."))
    return bool(re.fullmatch(pattern, " ".join(printed.split())))
