import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import bayesmill
from bayesmill.network.model import Network
from bayesmill.network.nodes import TableNode, Variable
from bayesmill.network.repository import load_published_network
from bayesmill.simulation.population import generation, population_batches
from support.scenarios import build_poll_network


@pytest.fixture(scope="module")
def asia():
    return load_published_network("asia")


def compute_share(table, name, state):
    return (table[name].to_pandas() == state).mean()


def test_shares_match_published_asia_posteriors(asia):
    table = bayesmill.simulate(asia, 1_000_000, seed=1)
    assert compute_share(table, "dysp", "yes") == pytest.approx(0.436, abs=0.002)
    conditioned = bayesmill.simulate(asia, 200_000, given={"asia": "yes", "dysp": "yes"})
    assert compute_share(conditioned, "asia", "yes") == 1
    assert compute_share(conditioned, "tub", "yes") == pytest.approx(0.0878, abs=0.003)


def test_columns_are_dictionary_encoded_and_ordered_if_ordinal():
    scale = Variable("how", ("Not at all", "01", "Très"), ordinal=True, text="How much?")
    postcode = Variable("postcode", tuple(f"{number:03d}" for number in range(300)))
    network = Network((TableNode(postcode, (), np.eye(300)[299]), TableNode(scale, (), np.array([0.0, 0, 1]))))
    table = bayesmill.simulate(network, 2)
    table.validate(full=True)
    assert table.to_pylist() == [{"postcode": "299", "how": "Très"}] * 2
    assert table.schema.types == [pa.dictionary(pa.int32(), pa.string()), pa.dictionary(pa.int8(), pa.string(), True)]
    assert list(table["how"].to_pandas().cat.categories) == list(scale.states)
    assert table.field("how").metadata == {b"question": b"How much?"}


def test_metadata_records_synthetic_flag_and_arguments(asia):
    metadata = bayesmill.simulate(asia, 0, seed=4, given={"smoke": "no"}).schema.metadata
    assert metadata[b"synthetic"] == b"true"
    assert json.loads(metadata[b"bayesmill"]).items() >= {"seed": "4", "given": {"smoke": "no"}, "version": 1}.items()


@pytest.mark.parametrize("given", [None, {"xray": "yes"}])
def test_batches_and_shards_concatenate_to_full_table(asia, monkeypatch, given):
    monkeypatch.setattr(generation, "MAX_BATCH_ROWS", 1500)
    shards = [*population_batches(asia, 4000, 2, 0, given), *population_batches(asia, 3001, 2, 4000, given)]
    assert len(shards) == 6
    assert pa.concat_tables(shards).equals(bayesmill.simulate(asia, 7001, 2, given))


def test_context_rows_keep_order_and_missing_cells_are_sampled(asia, tmp_path):
    path = tmp_path / "panel.csv"
    path.write_text("id;Smoke;dysp\n1;YES;\n2;;yes\n3;no;no\n")
    assert bayesmill.simulate(asia, context=path).num_rows == 3
    rows = bayesmill.simulate(asia, 150_000, context=path).to_pandas()
    first, second, third = (rows[index::3] for index in range(3))
    assert (first["smoke"] == "yes").all()
    assert (third[["smoke", "dysp"]] == "no").all(axis=None)
    expected = bayesmill.query(asia, "smoke", {"dysp": "yes"})["probability"][0]
    assert (second["smoke"] == "yes").mean() == pytest.approx(expected, abs=0.01)


def test_shard_starts_at_matching_context_row(asia):
    context = pd.DataFrame({"smoke": ["yes", None, "no"], "xray": ["no", "yes", None]})
    (shard,) = population_batches(asia, 50, start=7, context=context)
    assert shard.equals(bayesmill.simulate(asia, 57, context=context)[7:])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("smoke\nyes\nmaybe\n", r"panel.csv, row 3, column smoke: Unknown state 'maybe'"),
        ("lung,either\nno,no\nyes,no\n", r"panel.csv, row 3: .*lung=yes, either=no"),
        ("name,town\nx,y\n", "none of the columns"),
    ],
)
def test_invalid_context_file_is_rejected_with_location(asia, tmp_path, text, message):
    (path := tmp_path / "panel.csv").write_text(text)
    with pytest.raises(bayesmill.Error, match=message):
        bayesmill.simulate(asia, context=path)


@pytest.mark.parametrize("rows", [2, 4])
def test_partial_pass_over_context_is_rejected(asia, rows):
    with pytest.raises(bayesmill.InputError, match="multiple of its length"):
        bayesmill.simulate(asia, rows, context=pd.DataFrame({"smoke": ["yes", "yes", "no"]}))


@pytest.mark.parametrize(("rows", "message"), [(None, "is required"), (1e6, "an integer"), (10**12, "--out FILE")])
def test_invalid_row_count_is_rejected(asia, rows, message):
    with pytest.raises(bayesmill.Error, match=message):
        bayesmill.simulate(asia, rows)


def test_numbers_in_context_and_profiles_use_study_bins():
    ages = pd.DataFrame({"age": ["29.5", "30", "60 or over", "75", "NA"]})
    binned = ["under 30", "30 to under 60", "60 or over", "60 or over"]
    assert bayesmill.simulate(build_poll_network(), context=ages)["age"].to_pylist()[:4] == binned
    expected = bayesmill.predict(build_poll_network(), pd.DataFrame({"age": [*binned, None]}), "uses")
    assert bayesmill.predict(build_poll_network(), ages, "uses").equals(expected)


def test_empty_context_row_keeps_later_rows_aligned(asia, tmp_path):
    (path := tmp_path / "panel.csv").write_text("smoke,xray\nyes,no\n,\nno,yes\n,\n,\n")
    frame = bayesmill.simulate(asia, context=path).to_pandas()
    assert len(frame) == 3
    assert frame.loc[2, ["smoke", "xray"]].tolist() == ["no", "yes"]
