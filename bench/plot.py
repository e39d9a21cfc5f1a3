"""Draws the charts of the docs as SVG."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from html import escape

_WIDTH, _HEIGHT = 440, 340
_LEFT, _RIGHT, _TOP, _BOTTOM = 72, 410, 34, 264
_COLOURS = ("#0072b2", "#d55e00")
_DASHES = {"p50": "none", "p99": "5 4"}
_ENGINE_COLOURS = ("#555555", "#0072b2", "#d55e00", "#009e73", "#aa4499")
_LEAST_ERROR = 1e-7


@dataclass(frozen=True)
class Point:
    rate: float
    latency_ms: Mapping[str, float]


Curves = Mapping[str, Sequence[Point]]


def _text(x: float, y: float, text: str, anchor: str = "middle") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}">{escape(text)}</text>'


def _line(points: Sequence[tuple[float, float]], colour: str, width: int = 1, dashes: str = "none") -> str:
    path = " ".join(f"{x:.1f},{y:.1f}" for x, y in points)
    style = f'fill="none" stroke="{colour}" stroke-width="{width}" stroke-dasharray="{dashes}"'
    return f'<polyline points="{path}" {style}/>'


def _svg(width: int, height: int, lines: Sequence[str]) -> str:
    size = f'width="{width}" height="{height}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">'
    return "\n".join([head, f'<rect {size} fill="white"/>', *lines, "</svg>\n"])


def _round_step(span: float) -> float:
    """The least of 1, 2, 5, 10, 20... that crosses `span` in six steps."""
    power = 10.0 ** math.floor(math.log10(span / 6))
    return next(power * factor for factor in (1, 2, 5, 10) if power * factor * 6 >= span)


def _panel(title: str, curves: Curves) -> Iterator[str]:
    points = [point for curve in curves.values() for point in curve]
    logs = [math.log10(point.latency_ms[name]) for point in points for name in _DASHES]
    low, high = math.floor(min(logs)), math.floor(max(logs)) + 1
    top_rate = max(point.rate for point in points)
    step = _round_step(top_rate)
    steps = math.ceil(top_rate / step)

    def x_of(rate: float) -> float:
        return _LEFT + (_RIGHT - _LEFT) * rate / (step * steps)

    def y_of(milliseconds: float) -> float:
        return _BOTTOM - (_BOTTOM - _TOP) * (math.log10(milliseconds) - low) / (high - low)

    yield _text((_LEFT + _RIGHT) / 2, 20, title)
    yield _text((_LEFT + _RIGHT) / 2, _BOTTOM + 36, "offered load, requests a second")
    for rate in (step * index for index in range(steps + 1)):
        yield _line([(x_of(rate), _TOP), (x_of(rate), _BOTTOM)], "#ddd")
        yield _text(x_of(rate), _BOTTOM + 17, f"{rate:,g}")
    for milliseconds in (10.0**power for power in range(low, high + 1)):
        yield _line([(_LEFT, y_of(milliseconds)), (_RIGHT, y_of(milliseconds))], "#ddd")
        yield _text(_LEFT - 6, y_of(milliseconds) + 4, f"{milliseconds:g} ms", "end")
    for colour, curve in zip(_COLOURS, curves.values(), strict=True):
        for name, dashes in _DASHES.items():
            yield _line(
                [(x_of(point.rate), y_of(point.latency_ms[name])) for point in curve], colour, 2, dashes
            )


def _legend(modes: Sequence[str]) -> Iterator[str]:
    x, y = _LEFT, _HEIGHT - 14
    for colour, mode in zip(_COLOURS, modes, strict=True):
        for name, dashes in _DASHES.items():
            yield _line([(x, y - 4), (x + 32, y - 4)], colour, 2, dashes)
            yield _text(x + 38, y, f"{mode}, {name}", "start")
            x += 160


def latency_plot(panels: Mapping[str, Curves]) -> str:
    """Latency against offered load, a panel for each workload. Every panel has the same two modes."""
    lines = []
    for index, (title, curves) in enumerate(panels.items()):
        lines += [f'<g transform="translate({index * _WIDTH})">', *_panel(title, curves), "</g>"]
    return _svg(_WIDTH * len(panels), _HEIGHT, [*lines, *_legend(list(next(iter(panels.values()))))])


def ratio_chart(bars: Sequence[tuple[str, float, float | None]]) -> str:
    """A bar from 1 for each label, ratio and target, on a scale of doublings."""
    left, right, top, pitch = 490, 900, 30, 22
    logs = [math.log2(ratio) for _, ratio, _ in bars]
    low, high = min(math.floor(min(logs)), 0), math.ceil(max(logs))
    bottom = top + pitch * len(bars)

    def x_of(ratio: float) -> float:
        return left + (right - left) * (math.log2(ratio) - low) / (high - low)

    lines = [_text((left + right) / 2, 16, "batchd's speed as a multiple; a black mark is the target")]
    for ratio in (2.0**power for power in range(low, high + 1)):
        lines.append(_line([(x_of(ratio), top), (x_of(ratio), bottom)], "#888" if ratio == 1 else "#ddd"))
        lines.append(_text(x_of(ratio), bottom + 16, f"{ratio:g}x"))
    for index, (label, ratio, target) in enumerate(bars):
        y = top + pitch * (index + 0.5)
        lines.append(_text(left - 10, y + 4, label, "end"))
        lines.append(_line([(x_of(1), y), (x_of(ratio), y)], _COLOURS[ratio < 1], 14))
        lines.append(_text(x_of(max(ratio, target or 1)) + 6, y + 4, f"{ratio:.2f}x", "start"))
        if target:
            lines.append(_line([(x_of(target), y - 10), (x_of(target), y + 10)], "black", 2))
    return _svg(right + 60, bottom + 28, lines)


@dataclass(frozen=True)
class Timeline:
    """A light caller's latencies, before, while and after heavy work runs."""

    samples: Sequence[tuple[float, float]]  # when it was sent, in seconds, and its milliseconds
    busy: tuple[float, float]  # the heavy work's start and end
    batch_ms: float  # the mean of its batches


def _timeline_panel(title: str, timeline: Timeline) -> Iterator[str]:
    latencies = [milliseconds for _, milliseconds in timeline.samples]
    low = min(math.floor(math.log10(min(latencies))), 0)
    high = max(math.ceil(math.log10(max(*latencies, timeline.batch_ms))), 3)
    seconds = timeline.samples[-1][0]

    def x_of(second: float) -> float:
        return _LEFT + (_RIGHT - _LEFT) * second / seconds

    def y_of(milliseconds: float) -> float:
        return _BOTTOM - (_BOTTOM - _TOP) * (math.log10(milliseconds) - low) / (high - low)

    start, end = map(x_of, timeline.busy)
    size = f'width="{end - start:.0f}" height="{_BOTTOM - _TOP}"'
    yield f'<rect x="{start:.0f}" y="{_TOP}" {size} fill="#fbeee4"/>'
    yield _text((_LEFT + _RIGHT) / 2, 20, title)
    yield _text((_LEFT + _RIGHT) / 2, _BOTTOM + 36, "seconds; a dot is one light request")
    step = _round_step(seconds)
    for second in (step * index for index in range(math.floor(seconds / step) + 1)):
        yield _text(x_of(second), _BOTTOM + 17, f"{second:g}")
    for milliseconds in (10.0**power for power in range(low, high + 1)):
        yield _line([(_LEFT, y_of(milliseconds)), (_RIGHT, y_of(milliseconds))], "#ddd")
        yield _text(_LEFT - 6, y_of(milliseconds) + 4, f"{milliseconds:g} ms", "end")
    batch = y_of(timeline.batch_ms)
    yield _text((start + end) / 2, _TOP + 16, "every worker is busy")
    yield _line([(start, batch), (end, batch)], _COLOURS[1], 2, _DASHES["p99"])
    yield _text((start + end) / 2, batch + 16, f"one heavy batch, {timeline.batch_ms:.0f} ms")
    dots = "".join(
        f"M{x_of(second):.1f} {y_of(milliseconds):.1f}h0" for second, milliseconds in timeline.samples
    )
    yield f'<path d="{dots}" stroke="{_COLOURS[0]}" stroke-width="3" stroke-linecap="round"/>'


def timeline_plot(panels: Mapping[str, Timeline]) -> str:
    lines = []
    for index, (title, timeline) in enumerate(panels.items()):
        lines += [f'<g transform="translate({index * _WIDTH})">', *_timeline_panel(title, timeline), "</g>"]
    return _svg(_WIDTH * len(panels), _BOTTOM + 48, lines)


@dataclass(frozen=True)
class Mark:
    engine: str
    model: str
    error: float
    speed: float
    low: float  # the speed's quartiles
    high: float


def speed_error_plot(marks: Sequence[Mark], baseline: str) -> str:
    """A colour for each engine and a number for each model."""
    left, right, top, bottom = 60, 640, 34, 400
    logs = [math.log10(max(mark.error, _LEAST_ERROR)) for mark in marks]
    low, high = math.floor(min(logs)), math.ceil(max(logs))
    steps = math.ceil(2 * max(mark.high for mark in marks))
    colours = dict(zip(dict.fromkeys(mark.engine for mark in marks), _ENGINE_COLOURS, strict=False))
    models = list(dict.fromkeys(mark.model for mark in marks))

    def x_of(log: float) -> float:
        return left + (right - left) * (log - low) / (high - low)

    def y_of(speed: float) -> float:
        return bottom - (bottom - top) * speed / (steps / 2)

    def dot(x: float, y: float, engine: str) -> str:
        return f'<circle cx="{x:.0f}" cy="{y:.0f}" r="7" fill="{colours[engine]}" stroke="white"/>'

    lines = [
        _text((left + right) / 2, 20, f"Speed on one core, as a multiple of {baseline}"),
        _text((left + right) / 2, bottom + 38, "error: the largest difference over the largest value"),
    ]
    for power in range(low, high + 1):
        lines.append(_line([(x_of(power), top), (x_of(power), bottom)], "#ddd"))
        lines.append(_text(x_of(power), bottom + 17, f"1e{power}" if power else "1"))
    for speed in (step / 2 for step in range(steps + 1)):
        lines.append(_line([(left, y_of(speed)), (right, y_of(speed))], "#888" if speed == 1 else "#ddd"))
        lines.append(_text(left - 8, y_of(speed) + 4, f"{speed:g}x", "end"))
    for mark, log in zip(marks, logs, strict=True):
        x, y = x_of(log), y_of(mark.speed)
        number = _text(x, y + 4, str(models.index(mark.model) + 1))
        lines.append(_line([(x, y_of(mark.low)), (x, y_of(mark.high))], colours[mark.engine], 2))
        lines += [dot(x, y, mark.engine), f'<g fill="white" font-size="10">{number}</g>']
    for index, engine in enumerate(colours):
        y = top + 10 + 22 * index
        lines += [dot(right + 28, y, engine), _text(right + 42, y + 4, engine, "start")]
    for index, model in enumerate(models, 1):
        y = top + 14 + 22 * len(colours) + 20 * index
        lines += [_text(right + 28, y, str(index)), _text(right + 42, y, model.replace("`", ""), "start")]
    return _svg(right + 270, bottom + 52, lines)
