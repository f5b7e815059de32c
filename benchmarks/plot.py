"""Draws memory over time as an SVG."""

_MIB_SHOWN = range(0, 129, 32)
_SECONDS_A_TICK = 600
_MAX_POINTS = 150


def memory_plot(title: str, samples: list[tuple[float, float]]) -> str:
    """`samples` are seconds and MiB."""

    def place(seconds: float, mib: float) -> tuple[int, int]:
        return round(60 + seconds / samples[-1][0] * 560), round(240 - mib * 1.6)

    parts = ['<rect width="640" height="270" fill="white"/>', f'<text x="60" y="20">{title}</text>']
    for mib in _MIB_SHOWN:
        y = place(0, mib)[1]
        parts += [
            f'<path d="M60 {y}H620" stroke="#ddd"/>',
            f'<text x="54" y="{y + 4}" text-anchor="end">{mib} MiB</text>',
        ]
    for seconds in range(0, int(samples[-1][0]) + 1, _SECONDS_A_TICK):
        x = place(seconds, 0)[0]
        parts.append(f'<text x="{x}" y="258" text-anchor="middle">{seconds // 60} min</text>')
    shown = samples[:: len(samples) // _MAX_POINTS or 1]
    points = " ".join("{},{}".format(*place(*each)) for each in shown)
    parts.append(f'<polyline points="{points}" fill="none" stroke="#1f6feb" stroke-width="2"/>')
    head = '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 640 270" font-family="sans-serif" font-size="12">'
    return "\n".join([head, *parts, "</svg>\n"])
