"""Prints a Markdown table a row at a time, so that a long benchmark shows its progress."""


def row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def heading(title, *names):
    print(f"\n{title}\n")
    row(*names)
    row(*["---"] * len(names))
