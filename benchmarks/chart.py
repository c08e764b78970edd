"""The comparisons with peers as a bar chart."""

from html import escape

from benchmarks.summary import COMPARISONS, Medians, shown

WIDTH, LABELS, BARS, LINE = 720, 230, 410, 22


def draw(medians: Medians) -> str:
    shapes, y = [], 0
    for contest, figure, work, _ in COMPARISONS:
        if (key := (contest, figure)) not in medians:
            continue
        y += LINE + 10
        shapes.append(f'<text x="16" y="{y}" font-weight="bold">{escape(work.replace("`", ""))}</text>')
        for name, value in medians[key].items():
            y += LINE
            length = BARS * value / max(medians[key].values())
            colour = "#0f766e" if name.startswith("onbeat") else "#a8b1bd"
            shapes += [
                f'<text x="{LABELS - 8}" y="{y}" text-anchor="end">{escape(name)}</text>',
                f'<rect x="{LABELS}" y="{y - 12}" width="{length:.0f}" height="15" rx="2" fill="{colour}"/>',
                f'<text x="{LABELS + length + 6:.0f}" y="{y}">{shown(figure, value)}</text>',
            ]
    head = f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{y + LINE}" font-family="sans-serif"'
    return "\n".join([f'{head} font-size="13">', '<rect width="100%" height="100%" fill="#fff"/>', *shapes, "</svg>\n"])
