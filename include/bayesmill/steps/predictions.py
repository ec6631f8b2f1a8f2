"""Writes the predicted probabilities for a file of profiles."""

import pandas as pd

from bayesmill.errors import InputError
from bayesmill.inference.predict import predict, read_profiles
from bayesmill.inputs.files import validate_output_path
from bayesmill.inputs.tables import MAX_TABLE_BYTES, write_csv
from bayesmill.network.model import Network
from bayesmill.progress import logger
from bayesmill.store.open import open_address_writer, read_address


def write_predictions(
    network: Network, source: str, target: str, output: str, *, std_error: float, seed: int, encoding: str | None = None
) -> pd.DataFrame:
    """Write one row per profile in `source`: its non-variable columns, such as an ID, then one column per state."""
    if not output.lower().endswith((".csv", ".parquet")):
        raise InputError(f"The output path {output} has an unsupported suffix. Use .csv or .parquet.")
    validate_output_path(output, source, "profiles")
    table = read_profiles(network, source, read_address(source, MAX_TABLE_BYTES), encoding)
    if copied_names := list(map(str, table.other_columns.columns)):
        logger.info("These columns match no variable, and are only copied: %s.", ", ".join(copied_names))
    predictions = predict(network, table, target, std_error=std_error, seed=seed)
    output_rows = predictions.copy()
    for index, (name, column) in enumerate(table.other_columns.items()):
        while str(name) in output_rows.columns:
            name = f"{name}_"
        output_rows.insert(index, str(name), column)
    with open_address_writer(output) as file:
        if output.lower().endswith(".csv"):
            write_csv(output_rows, file)
        else:
            output_rows.to_parquet(file, index=False)
    return predictions
