"""Markdown tables, as the manual has them."""


def markdown(columns, rows):
    lines = (columns, ["---"] * len(columns), *rows)
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)
