"""Notes are records: a paper loses their advice and nothing else, and the gravest leads."""

import pickle
from pathlib import Path

import pandas as pd
import pytest

import ridgestats as rs
from ridgestats.notes import LAM, Alarm, Caveat, Note
from ridgestats.report.summary import Summary
from tests.oracle import quiet, sample, with_extras

DATA = with_extras(sample(60, 2))


def test_a_fact_stays_whole_whatever_it_mentions():
    note = Caveat(f"The column lam=rs.f() has {LAM} = 1, and λ too.", "Drop it.")
    for each in note, pickle.loads(pickle.dumps(note)):
        summary = Summary("", notes=[each])
        assert "column lam=rs.f() has lam = 1, and λ too. Drop it." in summary.as_text()
        assert "column lam=rs.f() has λ = 1, and λ too.<" in summary.as_html()


def test_each_stands_once_and_the_gravest_first():
    notes = [Note("a"), Caveat("b"), "c", Alarm("d"), Caveat("b")]
    assert Summary("", notes=notes).notes == list("dbac")
    with quiet():
        fit = rs.ridge("y ~ g + x0", DATA, [1e3, 1e4], cov_type="HC1")
    for table in fit.summary(), pd.concat([fit.tidy(), fit.terms()])._report():
        assert "at the edge" in table.notes[0]
        assert len(set(table.notes)) == len(table.notes)


def test_effect_is_not_offered_where_it_is_refused():
    wide = sample(20, 30)
    for lam, is_offered in (1, True), (rs.PerTerm({"all": "."}), False):
        with quiet():
            told = " ".join(rs.ridge("y ~ .", wide, lam).summary().notes)
        assert "No coefficient has an error" in told
        assert ("fit.effect" in told) == is_offered


@pytest.mark.filterwarnings("ignore")
def test_the_prose_of_an_old_file_becomes_a_record():
    fit = rs.load(Path(__file__).parents[1] / "stored" / "clusters-v3.ridge")
    note = next(note for note in fit.summary().notes if "in one cluster only" in note)
    assert isinstance(note, Alarm)
    assert note in fit.tidy()._notes


def test_a_join_says_which_notes_are_not_of_all_its_rows():
    data = sample(40, 2)
    shrunk, plain = (
        rs.ridge("y ~ .", data, 9, cov_type="bayes"),
        rs.ridge("y ~ .", data, 0, cov_type="HC3"),
    )
    part = "For part of this table: These errors (bayes)"
    assert part in pd.concat([shrunk.tidy(), plain.tidy()]).as_markdown()
    assert part not in pd.concat([shrunk.tidy(), shrunk.tidy()]).as_markdown()
