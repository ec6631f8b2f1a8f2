import io

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import bayesmill
from bayesmill.simulation.population import population_batches
from bayesmill.steps.population import save_population
from bayesmill.store.open import open_address_writer, read_address


@pytest.mark.outside
def test_context_and_output_may_be_s3_addresses(s3_location):
    asia, context, output = bayesmill.load("asia"), f"{s3_location}/panel.csv", f"{s3_location}/population.parquet"
    with open_address_writer(context) as file:
        file.write(b"smoke\nyes\nno\n")
    table = bayesmill.simulate(asia, 4, context=context)
    assert table["smoke"].to_pylist() == ["yes", "no", "yes", "no"]
    assert pa.concat_tables(population_batches(asia, 4, context=context)).equals(table)
    assert save_population(asia, output, 4, context=context) == 4
    assert pq.read_table(io.BytesIO(read_address(output, 2**20))).to_pylist() == table.to_pylist()
