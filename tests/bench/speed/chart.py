"""The comparisons with peers as pairs of bars, in an SVG file that stands alone."""

from html import escape

from nbfilter.evaluation.charts import COLOURS

WIDTH, LEFT, LONGEST, TOP, PITCH = 820, 300, 340, 44, 40


def draw(results):
    scale = LONGEST / max((max(result.seconds) for result in results), default=1)
    shapes = ['<text x="16" y="24" font-weight="bold">CPU microseconds a message (shorter is better)</text>']
    for row, result in enumerate(results):
        top = TOP + row * PITCH
        shapes.append(f'<text x="{LEFT - 10}" y="{top + 19}" text-anchor="end">{escape(result.name)}</text>')
        bars = zip(("nbfilter", result.peer), result.seconds, (COLOURS[0], "#a6adb5"), (0, 16), strict=True)
        for name, seconds, colour, offset in bars:
            length, y = seconds * scale, top + offset
            shapes.append(f'<rect x="{LEFT}" y="{y}" width="{length:.1f}" height="14" fill="{colour}"/>')
            shapes.append(
                f'<text x="{LEFT + length + 6:.1f}" y="{y + 12}">{name} {seconds * 1e6:,.0f}</text>'
            )
    size = f'viewBox="0 0 {WIDTH} {TOP + len(results) * PITCH + 6}"'
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">',
            '<rect width="100%" height="100%" fill="white"/>',
            *shapes,
            "</svg>\n",
        ]
    )
