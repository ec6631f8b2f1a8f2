"""Finds, loads, saves and publishes networks."""

import re
from pathlib import Path

from bayesmill.errors import InputError, format_unknown_name_message
from bayesmill.network import formats
from bayesmill.network.diagram import InfluenceDiagram
from bayesmill.network.model import Network
from bayesmill.store.base import Store
from bayesmill.store.open import open_address_writer, open_store, read_address

_KEY_PREFIX = "networks/"


def load(reference: str | Path, store: str | Path | Store | None = None) -> Network:
    """Like `bayesmill.load`, but raise `InputError` for an influence diagram."""
    address = locate_network(reference, store)
    return formats.deserialize_network(read_address(address, formats.MAX_FILE_BYTES), address)


def save(network: Network | InfluenceDiagram, address: str | Path) -> None:
    """Write a network or an influence diagram to a file atomically.

    Parameters
    ----------
    network : Network or InfluenceDiagram
        The network or diagram to write.
    address : str or Path
        A file path or an s3:// URL. Its suffix selects the format, and a further .gz compresses the file.

    Raises
    ------
    InputError
        If the suffix is unknown, the format cannot represent `network`, or `address` is not writable.
    TooLarge
        If a table or the file would exceed a size limit. An existing file is left unchanged.

    Examples
    --------
    >>> import bayesmill
    >>> bayesmill.save(bayesmill.load("asia"), "asia.xdsl")
    >>> len(bayesmill.load("asia.xdsl"))
    8
    """
    is_native = formats.FORMATS.get(formats.get_format_suffix(str(address)), "native") == "native"
    if isinstance(network, Network) and network.tilts and not is_native:
        from bayesmill.simulation.export.tabulation import tabulate

        # Only JSON stores steering weights. For other formats they are multiplied into the tables, which is exact.
        network, _ = tabulate(network)
    data = formats.serialize_network(network, str(address))
    with open_address_writer(address) as file:
        file.write(data)


def publish_network(store: Store, name: str, run_id: str, network: Network) -> str:
    """Store a run's network and return its address. The network of a complete run is never overwritten."""
    key = build_network_key(name, run_id)
    if not (store.has_object(key) and _find_latest_complete_run(store, [run_id])):
        store.write_object(key, formats.serialize_network(network, key))
    return store.get_address(key)


def build_network_key(name: str, run_id: str) -> str:
    return f"{_KEY_PREFIX}{name}/{run_id}.json"


def build_scenario_key(name: str, run_id: str) -> str:
    return f"scenarios/{name}/{run_id}.json"


def locate_network(reference: str | Path, store: str | Path | Store | None = None) -> str:
    """Resolve a `reference`, as accepted by `load`, to a file path or URL."""
    text = str(reference)
    if "://" in text:
        return text
    if isinstance(reference, Path) or "/" in text or formats.get_format_suffix(text) in formats.FORMATS:
        return str(Path(text).expanduser())
    store = open_store(store)
    studies = _list_study_runs(store)
    name, _, run_id = (text, "", "") if text in studies else text.partition("@")
    if name not in studies and (owner := next((study for study in studies if text in studies[study]), None)):
        name, run_id = owner, text
    if name in studies:
        return store.get_address(build_network_key(name, _select_run(store, name, run_id, studies[name])))

    from bayesmill.network.repository import list_example_diagrams, list_published_files

    published_files = list_published_files() | list_example_diagrams()
    if text in published_files:
        return str(published_files[text])
    if Path(text).is_file():
        return text
    raise InputError(
        f"The network {text!r} is neither a file nor a study in the store {store.location}. "
        + format_unknown_name_message("network", name, [*studies, *published_files])
    )


def parse_network_version(address: str, store: Store) -> str | None:
    """Return `name@run_id` if `address` is a study's network in `store`, and otherwise None."""
    match = re.fullmatch(re.escape(store.get_address(_KEY_PREFIX.rstrip("/"))) + r"/([^/]+)/([^/]+)\.json", address)
    return "@".join(match.groups()) if match else None


def _list_study_runs(store: Store) -> dict[str, list[str]]:
    """Map each study name to the IDs of its runs that have stored a network."""
    studies: dict[str, list[str]] = {}
    for key in store.list_keys(_KEY_PREFIX):
        name, _, filename = key.removeprefix(_KEY_PREFIX).partition("/")
        if filename.endswith(".json"):
            studies.setdefault(name, []).append(filename.removesuffix(".json"))
    return studies


def _select_run(store: Store, name: str, run_id: str, run_ids: list[str]) -> str:
    if run_id and run_id not in run_ids:
        raise InputError(format_unknown_name_message(f"run of {name}", run_id, run_ids))
    if selected := run_id or _find_latest_complete_run(store, run_ids):
        return selected
    raise InputError(
        f"No run of the study {name!r} has finished. Resume one with `bayesmill distill STUDY --run-id {run_ids[-1]}`."
    )


def _find_latest_complete_run(store: Store, run_ids: list[str]) -> str | None:
    # A lazy import, so that loading a file does not import pyarrow.
    from bayesmill.store.tables import find_latest_complete_run

    return find_latest_complete_run(store, run_ids)
