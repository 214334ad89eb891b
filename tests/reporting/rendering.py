from hillside.reporting.figures.registry import build_drawing, render_drawings


def render_figure(result, spec):
    (figure,) = render_drawings([build_drawing(result, spec)])
    return figure
