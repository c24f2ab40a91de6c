import json
from html.parser import HTMLParser

import numpy as np
import pytest

import privjax
from privjax.attacks.attackers import LINEAR, RIDGE
from privjax.attacks.suite import AttackSuite, Fold
from privjax.audits.leak import Verdict
from privjax.audits.report import Report

ROWS = 5000


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def noise(rng):
    return rng.normal(size=(ROWS, 4))


def test_noise_leaks_nothing_and_the_raw_control_does(rng):
    z, secret = noise(rng), rng.integers(2, size=ROWS)
    report = privjax.audit(z, {"secret": secret}, x=noise(rng) + 2 * secret[:, None])
    leak = report.private["secret"]
    assert leak.verdict is Verdict.HIDDEN
    assert leak.raw > 0.95
    assert leak.certificate is None
    assert report.verdict == "hidden"
    assert str(report).startswith("Hidden:")
    assert "secret: no leak found" in str(report)
    assert "either" not in str(report)


def test_an_xor_leak_is_found_where_a_linear_attacker_sees_nothing(rng):
    z = noise(rng)
    report = privjax.audit(z, {"secret": (z[:, 0] > 0) ^ (z[:, 1] > 0)})
    assert report.private["secret"].balanced_accuracy > 0.95
    assert report.private["secret"].linear_accuracy < 0.6
    assert "secret still leaks" in str(report)


def test_a_leak_in_a_tiny_column_about_a_rare_class_is_found(rng):
    z, secret = noise(rng), rng.random(ROWS) < 0.05
    z[:, 0] = 1 + 1e-9 * (z[:, 0] + 1.5 * secret)
    leak = privjax.audit(z, {"secret": secret}).private["secret"]
    assert leak.balanced_accuracy > 0.7
    assert leak.majority > 0.9


def test_a_leak_in_the_last_digits_of_a_wide_column_is_found(rng):
    z, secret = noise(rng), rng.integers(2, size=ROWS)
    z[:, 0] = rng.integers(3, size=ROWS) + 1e-4 * (z[:, 0] + 4 * secret)
    assert privjax.audit(z, {"secret": secret}).private["secret"].balanced_accuracy > 0.9


def test_a_few_people_at_the_edge_of_one_column_among_many_are_found(rng):
    z, secret = rng.normal(size=(ROWS, 32)), rng.integers(2, size=ROWS)
    z[np.flatnonzero(secret)[:75], 7] += 4.5
    assert privjax.audit(z, {"secret": secret}).private["secret"].classes["1"].verdict == "leaks"


def test_a_faint_leak_in_many_dimensions_is_found_from_few_rows(rng):
    secret, topics = rng.integers(2, size=600), rng.normal(size=(600, 4))
    topics[:, 0] += 0.8 * secret
    z = topics @ rng.normal(size=(4, 300)) + rng.normal(size=(600, 300))
    suite, fold = AttackSuite(z, np.arange(600), 0), Fold(np.arange(300), np.arange(300, 600))
    linear, ridge = (
        (suite.run(attack, [np.eye(2)[secret]], [fold])[0][0].argmax(axis=1) == secret[300:]).mean()
        for attack in (LINEAR, RIDGE)
    )
    assert ridge > max(linear, 0.6)


def test_one_wild_row_does_not_blind_the_attackers(rng):
    z, secret = noise(rng), rng.integers(2, size=ROWS)
    z += secret[:, None]
    z[0] = 1e30
    assert privjax.audit(z, {"secret": secret}).private["secret"].linear_accuracy > 0.8


def test_a_difference_in_spread_that_changes_by_cluster_is_found(rng):
    cluster, secret = rng.integers(4, size=ROWS), rng.integers(2, size=ROWS)
    stretch = rng.normal(size=(4, 2, 24, 24))[cluster, secret] * 0.05 + np.eye(24)
    spread = np.einsum("nij,nj->ni", stretch, rng.normal(size=(ROWS, 24)))
    leak = privjax.audit(np.hstack([np.eye(4)[cluster], spread]), {"s": secret}).private["s"]
    assert leak.attacker == "local quadratic"
    assert leak.balanced_accuracy > 0.7


def test_a_leak_of_a_combination_alone_is_found(rng):
    z, (a, b) = noise(rng), rng.integers(2, size=(2, ROWS))
    z[:, 0] += 4 * (a ^ b)
    assert privjax.audit(z, {"a": a, "b": b}).leaks == ["a × b"]


def test_what_the_label_reveals_is_the_floor_and_no_leak(rng):
    z, y = noise(rng), rng.integers(2, size=ROWS)
    z[:, 0] += 10 * y
    report = privjax.audit(z, {"secret": y ^ (rng.random(ROWS) < 0.2)}, y)
    assert report.private["secret"].floor == pytest.approx(0.8, abs=0.02)
    assert report.private["secret"].verdict is Verdict.HIDDEN
    assert min(report.task.accuracy, report.task.macro_f1) > 0.99
    assert report.f_s == pytest.approx(1 / 3, abs=0.03)
    assert not report.collapsed


def test_a_lost_task_is_called_collapsed(rng):
    y, secret = rng.integers(2, size=(2, ROWS))
    report = privjax.audit(noise(rng), {"secret": secret}, y, x=noise(rng) + y[:, None])
    assert "The task has collapsed" in str(report)


def test_an_encoder_that_poisons_its_training_rows_is_caught(rng):
    z, secret, seen = noise(rng), rng.integers(2, size=ROWS), np.arange(ROWS) < 3500
    z[:, 0] += np.where(seen, -2, 2) * (2 * secret - 1)
    leak = privjax.audit(z, {"secret": secret}, seen=seen).private["secret"]
    assert leak.balanced_accuracy > 0.95
    assert leak.attacker.endswith("unseen rows")


def test_groups_are_held_out_whole(rng):
    person = np.arange(ROWS) // 10
    z, secret = noise(rng)[person] + 0.01 * noise(rng), rng.integers(2, size=ROWS)[person]
    assert privjax.audit(z, {"secret": secret}).leaks == ["secret"]
    assert privjax.audit(z, {"secret": secret}, groups=person).leaks == []


def test_a_persons_rows_together_tell_more_than_one(rng):
    person = np.arange(ROWS) // 10
    secret = rng.integers(2, size=ROWS)[person]
    report = privjax.audit(noise(rng) + 0.3 * secret[:, None], {"secret": secret}, groups=person)
    assert report.private["secret"].balanced_accuracy < 0.67
    assert report.combined["secret, a group's rows together"].balanced_accuracy > 0.77


@pytest.mark.parametrize("rows", [2, 5, 40])
def test_few_rows_are_too_few_to_tell(rng, rows):
    report = privjax.audit(
        noise(rng)[:rows],
        {"secret": np.arange(rows) % 2},
        np.arange(rows) // 2 % 2 + (np.arange(rows) == 0),
    )
    assert "secret: too few rows to tell" in str(report)
    assert "too few rows" in report.to_html()


def test_what_is_kept_is_measured_without_a_label(rng):
    x, private = noise(rng) * [3, 1, 1, 1], {"secret": rng.integers(2, size=ROWS)}
    turned = x @ np.linalg.qr(rng.normal(size=(4, 4)))[0]
    whole, part = (privjax.audit(z, private, x=x).kept for z in (turned, x * [1, 0, 0, 0]))
    assert min(whole.variance, whole.neighbours) > 0.99
    assert part.variance == pytest.approx(9 / 12, abs=0.03)
    assert part.neighbours < 0.05


def test_a_persons_own_rows_are_no_neighbours(rng):
    person = np.arange(ROWS) // 10
    x, z = (noise(rng)[person] + 0.01 * noise(rng) for _ in range(2))
    assert privjax.audit(z, {"s": person % 2}, x=x, groups=person).kept.neighbours < 0.05


def test_an_attribute_that_few_rows_have_is_attacked_on_those(rng):
    z, known = noise(rng), rng.random(ROWS) < 0.05
    rare = np.where(known, (z[:, 0] > 0) ^ (z[:, 1] > 0), np.nan)
    leak = privjax.audit(z, {"rare": rare}, rng.integers(2, size=ROWS)).private["rare"]
    assert leak.rows == known.sum()
    assert leak.balanced_accuracy > 0.85


def test_only_a_discrete_code_on_unseen_rows_is_certified(rng):
    secret, seen = rng.integers(2, size=ROWS), np.arange(ROWS) < 1000
    z = np.tile(secret ^ (rng.random(ROWS) < 0.3), (4, 1)).T
    assert 0.7 < privjax.audit(z, {"s": secret}, seen=seen).private["s"].certificate < 0.75
    assert privjax.audit(z, {"s": secret}).private["s"].certificate is None


def test_saved_report_is_complete_and_names_stay_text(rng, tmp_path):
    name = '<script>alert("é")</script><img src=x>'
    y, secret = rng.integers(2, size=(2, ROWS))
    report = privjax.audit(noise(rng), {name: secret}, y, x=noise(rng))
    report.save(tmp_path)
    assert Report.from_dict(json.loads((tmp_path / "report.json").read_bytes())) == report

    tags, text, page = [], [], HTMLParser()
    page.handle_starttag, page.handle_data = lambda tag, _: tags.append(tag), text.append
    page.feed((tmp_path / "report.html").read_text("utf-8"))
    assert name in text
    assert report.summary in text
    assert tags.count("polyline") == 3  # The ROC curve, its floor, and the frontier.
    assert not {"script", "img", "link"} & set(tags)


@pytest.mark.parametrize(
    "change,message",
    [
        ({"private": {}}, "at least one attribute"),
        ({"z": np.full((10, 2), np.nan)}, "'z' has missing"),
        ({"x": np.ones((9, 2))}, "x has 9 rows"),
        ({"seen": np.arange(10)}, "10 booleans"),
        ({"seen": np.ones(10, bool)}, "seen every row"),
    ],
)
def test_bad_input(change, message):
    with pytest.raises(ValueError, match=message):
        privjax.audit(**{"z": np.ones((10, 2)), "private": {"a": np.arange(10) % 2}} | change)
