"""The spec of random networks. It imports no heavy dependency, because DAG parsing loads it."""

import itertools
import math
from dataclasses import astuple, dataclass, replace
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import BeforeValidator, Field, model_validator

from bayesmill.errors import InputError
from bayesmill.inputs.specs import BaseSpec
from bayesmill.seeding import hash_value

MAX_GENERATED_CELLS = 2**18
MAX_NETWORKS = 10_000
GraphShape = Literal["random", "chain", "polytree", "grid"]
NamingScheme = Literal["abstract", "meaningful", "misleading"]
T = TypeVar("T")


def _wrap_scalar(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


#: One value or a list of them.
OneOrMany = Annotated[list[T], Field(min_length=1), BeforeValidator(_wrap_scalar, json_schema_input_type=Any)]


@dataclass(frozen=True)
class NetworkPlan:
    """The parameters of one network. The field names are persisted, and their order determines the seed."""

    nodes: int
    #: None selects the default of `shape`.
    treewidth: int | None = None
    states: int = 2
    shape: GraphShape = "random"
    alpha: float = 1.0
    deterministic: float = 0.0
    names: NamingScheme = "abstract"
    max_parents: int | None = None
    decimals: int = 4
    #: Distinguishes networks whose other parameters are equal.
    index: int = 0

    def __post_init__(self) -> None:
        width = self.width
        problem = f"A {self.shape} network of {self.nodes} nodes cannot have treewidth {width}"
        if width >= self.nodes:
            raise InputError(f"{problem}: the maximum is {self.nodes - 1}. Use one `generate` entry per size.")
        if self.shape == "chain" and width != 1:
            raise InputError(f"{problem}: a chain has treewidth 1. Omit `treewidth`.")
        if self.shape == "grid" and width**2 > self.nodes:
            raise InputError(f"{problem}: that needs {width**2} nodes.")
        if self.shape != "random" and (self.max_parents or self.nodes) < self.required_parent_count:
            raise InputError(f"{problem} with at most {self.max_parents} parents per node. Raise `max_parents`.")
        if (cell_count := self.states ** (self.required_parent_count + 1)) > MAX_GENERATED_CELLS:
            raise InputError(
                f"Treewidth {width} with {self.states} states needs a table of {cell_count:,} cells, and the limit is "
                f"{MAX_GENERATED_CELLS:,}. Lower `treewidth` or `states`, or set `max_parents`."
            )

    @property
    def width(self) -> int:
        return self.treewidth or {"chain": 1, "grid": math.isqrt(self.nodes)}.get(self.shape, 2)

    @property
    def required_parent_count(self) -> int:
        if self.shape == "random":
            return min(self.width, self.max_parents or self.width)
        return min(self.width, 2) if self.shape == "grid" else self.width

    @property
    def key(self) -> str:
        """The seed key. It excludes `names`, so all naming schemes share the same tables and queries."""
        return hash_value(astuple(replace(self, names="abstract", treewidth=self.width)))[:8]

    @property
    def label(self) -> str:
        naming = "" if self.names == "abstract" else f"-{self.names}"
        return f"{self.shape}-n{self.nodes}-w{self.width}-{self.key}{naming}"


class NetworkRecipe(BaseSpec):
    """`count` networks for each combination of the listed values."""

    nodes: OneOrMany[Annotated[int, Field(ge=4, le=200)]]
    """The number of variables."""
    treewidth: OneOrMany[Annotated[int, Field(ge=1)]] | None = None
    """The treewidth of the moral graph. The default is 2; 1 for a chain, and the side length for a grid."""
    states: OneOrMany[Annotated[int, Field(ge=2, le=10)]] = Field(default=[2])
    """The number of states of each variable."""
    shape: OneOrMany[GraphShape] = Field(default=["random"])
    alpha: OneOrMany[Annotated[float, Field(ge=0.01, le=1000)]] = Field(default=[1.0])
    """The Dirichlet concentration of each table row. Lower values give more skewed rows."""
    deterministic: OneOrMany[Annotated[float, Field(ge=0, le=1)]] = Field(default=[0.0])
    """The expected fraction of rows in non-root tables that give one state probability 1."""
    names: OneOrMany[NamingScheme] = Field(default=["abstract"])
    """The naming schemes, which all share the same tables."""
    max_parents: int | None = Field(default=None, ge=1)
    """The maximum in-degree. If it is below `treewidth`, tables stay small and more arcs are added."""
    decimals: int = Field(default=4, ge=2, le=8)
    """The number of decimal places of the generated probabilities."""
    count: int = Field(default=1, ge=1)
    """The number of networks for each combination."""

    @model_validator(mode="after")
    def _validate_plans(self) -> Self:
        self.expand_plans()
        return self

    def expand_plans(self) -> list[NetworkPlan]:
        axes: list[Any] = [self.nodes, self.treewidth or [None], self.states, self.shape, self.alpha]
        axes += [self.deterministic, self.names, [self.max_parents], [self.decimals], range(self.count)]
        if (network_count := math.prod(map(len, axes))) > MAX_NETWORKS:
            raise InputError(f"This entry specifies {network_count:,} networks, and the limit is {MAX_NETWORKS:,}.")
        return list(dict.fromkeys(itertools.starmap(NetworkPlan, itertools.product(*axes))))
