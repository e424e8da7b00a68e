"""Each figure draws the stored numbers, under the correct label."""

import numpy as np
import pandas as pd
import pytest

from rotbench.results import ablation, experiments, figures, leaderboard, load
from rotbench.results.analysis.overview import build_overviews
from rotbench.results.charts import style
from rotbench.results.charts.selection import MAX_ROW_COUNT
from rotbench.results.report.contents import build_sections

from .synthetic import make_grid, make_search, make_trial, write_costs, write_trials

METHODS = [("6d", "autograd"), ("9d", "inf"), ("9d", "rpmg")]


def get_legend_labels(figure):
    return [text.get_text() for text in figure.legends[0].get_texts()]


def get_lines(figure):
    """Return the first panel's lines, keyed by the legend label that has the same style."""

    def get_style(line):
        return line.get_color(), line.get_linestyle(), line.get_marker(), line.get_fillstyle()

    styles = map(get_style, figure.legends[0].legend_handles)
    names = dict(zip(styles, get_legend_labels(figure), strict=True))
    return {
        names[get_style(line)]: line for line in figure.axes[0].lines if get_style(line) in names
    }


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    rows = make_grid(METHODS, seed=range(3))
    rows[0] |= {"device": "gpu", "train_s": 1e6}
    rows.append(make_trial(role="search", search_id="s", search_number=0, level=170))
    return load(write_costs(write_trials(tmp_path_factory.mktemp("run"), rows)))


def test_curves_and_percentiles_match_leaderboard(results):
    scores = leaderboard(results).set_index("label").median_deg.to_dict()
    for draw, index in ((figures.training_curves, -1), (figures.error_percentiles, 49)):
        drawn = get_lines(draw(results))
        assert {name: line.get_ydata()[index] for name, line in drawn.items()} == pytest.approx(
            scores
        )
        assert drawn["9D-Inf"].get_color() == drawn["RPMG-9D"].get_color() == style.COLORS["9d"]


def test_training_times_use_one_device(results):
    axes = figures.accuracy_against_cost(results).axes[0]
    seconds = results.where(device="cpu", role="final").trials.groupby("cell_id").train_s.min()
    assert sorted(line.get_xdata()[0] for line in axes.lines) == pytest.approx(sorted(seconds))
    assert "cpu" in axes.get_xlabel()


def test_training_time_is_minimum_over_equal_workloads(tmp_path):
    rows = make_grid(METHODS[1:], train_s=10) + make_search("rpmg", train_s=30)
    figure = figures.accuracy_against_cost(
        results := load(write_trials(tmp_path, rows)), build_overviews(results)[0]
    )
    assert [line.get_xdata()[0] for line in figure.axes[0].lines] == [10] * 3


def test_score_plot_matches_leaderboard(results):
    figure, board = figures.scores(results), leaderboard(results)
    assert [text.get_text() for text in figure.texts] == board.label.tolist()
    for line in figure.axes[0].lines:
        score, width = board.iloc[line.get_ydata()[0]][["median_deg", "median_deg_ci95"]]
        assert line.get_xdata() == pytest.approx([score - width, score, score + width])


@pytest.mark.slow
def test_ablation_draws_best_rows_in_distinct_colors(tmp_path):
    rows = make_grid(
        [("9d", "rpmg")], tau=["0.05", "auto", "gt"], lam=["0.001", "0.01", "0.1", "0.5"]
    )
    results = load(write_trials(tmp_path, rows))
    figure = figures.training_curves(results, experiments(results)[-1])
    assert set(drawn := get_lines(figure)) == set(ablation(results).label[:8])
    assert len({line.get_color() for line in drawn.values()}) == 8
    assert figure.axes[0].get_ylabel().endswith("log scale")
    section = build_sections(results, build_overviews(results))[1]
    assert "The 8 best of 12 rows are drawn" in section.plots[1].caption
    assert "picked on test data" in section.tables[0].warnings[-1]


def test_cost_bars_are_medians(results):
    axes = figures.runtime_and_memory(results).axes[1]
    widths = [bar.get_width() for bar in sorted(axes.patches, key=lambda bar: bar.get_y())]
    names = [label.get_text() for label in axes.figure.axes[0].get_yticklabels()]
    medians = results.costs.groupby("method").backward_ms.median().to_dict()
    assert dict(zip(names, widths, strict=True)) == medians


def test_heat_map_positions_scores_by_tau_and_lambda(tmp_path):
    methods = [("9d", "pmg"), ("9d", "rpmg")]
    rows = make_grid(methods, tau=["0.05", "auto"], lam=["0.1", "1e-05"], seed=[0, 1])[2:]
    results = load(write_trials(tmp_path, rows))
    axes = figures.tau_lambda_heat_map(results).axes[0]
    taus, lams = (
        [t.get_text() for t in ticks] for ticks in (axes.get_yticklabels(), axes.get_xticklabels())
    )
    assert lams == ["0\n(PMG)", "1e-05", "0.1"]
    drawn = {
        (taus[int(y)], lams[int(x)]): (text.get_text(), text.get_fontweight() == "bold")
        for text in axes.texts
        for x, y in [text.get_position()]
    }
    assert drawn == {
        (row.tau, row.lam): (f"{row.median_deg:.2f}", row.median_deg_verdict in ("best", "tied"))
        for row in ablation(results).fillna({"lam": "0\n(PMG)"}).itertuples()
    }


def test_score_against_plots_swept_key(tmp_path):
    rows = [
        make_trial(points=points, level=level) for points, level in ((1024, 3), (64, 9), (128, 5))
    ]
    results = load(write_trials(tmp_path, [*rows, make_trial(gradient="inf")]))
    figure = figures.score_against(results, key="points")
    assert [label.get_text() for label in figure.axes[0].get_xticklabels()] == ["64", "128", "1024"]
    assert get_legend_labels(figure) == ["RPMG-9D"]
    assert get_lines(figure)["RPMG-9D"].get_ydata() == pytest.approx([9, 5, 3])
    with pytest.raises(ValueError, match="points"):
        figures.score_against(results, key="lr")


def test_search_history_ignores_pruned_trials(tmp_path):
    figure = figures.search_history(load(write_trials(tmp_path, make_search("inf"))))
    best = figure.axes[0].lines[0].get_ydata()
    assert best == pytest.approx([23, 19, 19, 17, 17, 15, 15, 13])


@pytest.mark.parametrize("representations", [list(style.COLORS), ["9d"], [""]])
def test_rows_have_distinct_markers(representations):
    names = np.resize(representations, MAX_ROW_COUNT)
    styles = style.assign_styles(pd.DataFrame({"representation": names, "gradient": "rpmg"}))
    assert len({(line["marker"], line["fillstyle"]) for line in styles.values()}) == len(names)
