"""One entry of a table, checked: a misspelt key, argument, chip or dtype stops the build."""

from dataclasses import dataclass, field, fields
from typing import get_origin

from operator_table.schema import Schema

CHIPS = ["910A", "310P", "A2", "310B", "A3", "950"]
EVIDENCE = ["source", "card", "manual", "inferred"]
DTYPES = {
    **{"float16": "Half", "bfloat16": "BFloat16", "float32": "Float", "float64": "Double"},
    **{"int8": "Char", "int16": "Short", "int32": "Int", "int64": "Long", "bool": "Bool"},
    **{"uint8": "Byte", "uint16": "UInt16", "uint32": "UInt32", "uint64": "UInt64"},
    **{"float8_e4m3fn": "Float8_e4m3fn", "float8_e5m2": "Float8_e5m2"},
}
DTYPE_SETS = {"floats": ["float32", "float16", "bfloat16"], "halves": ["float16", "bfloat16"]}
CODES = {
    **{"param": "kOpsParam", "type": "kOpsType", "value": "kOpsValue"},
    **{"not_support": "kOpsNotSupport", "acl": "kPtaAcl"},
}

# The keys that a form takes from its main entry.
_CHECKS = ["chips", "generations", "dtypes", "choices", "limits", "unimplemented", "on_cpu"]
_ARGUMENT_TYPES = {
    "tensors": ("Tensor",),
    "ints and strings": ("int", "SymInt", "ScalarType", "str"),
    "ints and bools": ("int", "SymInt", "ScalarType", "bool"),
}


def one_of(value, choices, what):
    if value not in choices:
        raise ValueError(f"unknown {what} '{value}'; choose from {', '.join(choices)}")
    return value


def listed(value):
    return value if isinstance(value, list) else [value]


def make(cls, keys, **given):
    known = [f.name for f in fields(cls) if f.init and f.name not in given]
    return cls(**{one_of(key, known, "key"): value for key, value in keys.items()}, **given)


def read_chips(names):
    return [one_of(str(name), CHIPS, "chip") for name in names]


def read_dtypes(names):
    members = [each for name in listed(names) for each in DTYPE_SETS.get(name, [name])]
    return [one_of(name, DTYPES, "dtype") for name in members]


@dataclass
class Limit:
    """What the card refuses of one argument, though Foothill could compute it."""

    argument: str
    on: str  # dtype, rank, size, elements or value.
    dtypes: list[str] = field(default_factory=list)
    dims: list[int] = field(default_factory=lambda: [0])
    min: int | None = None
    max: int | None = None
    multiple_of: int = 1
    chips: list[str] = field(default_factory=lambda: CHIPS)
    code: str = "param"
    evidence: str = ""  # These two are the entry's, unless they are given.
    source: str = ""

    @classmethod
    def read(cls, argument, keys):
        shared = {"chips": read_chips(keys.get("chips", CHIPS))}
        if "code" in keys:
            shared["code"] = one_of(keys["code"], CODES, "code")
        if "evidence" in keys or "source" in keys:
            shared["evidence"] = one_of(keys.get("evidence"), EVIDENCE, "evidence")
            shared["source"] = keys.get("source", "")
        for on, rule in keys.items():
            one_of(on, ["dtype", "rank", "size", "empty", "value", "code", *shared], "limit")
            if on == "dtype":
                yield cls(argument, on, read_dtypes(rule), **{"code": "type"} | shared)
            elif on == "empty" and not rule:
                yield cls(argument, "elements", min=1, **shared)
            elif on in ("rank", "size", "value"):
                bounds = rule if isinstance(rule, dict) else {"min": rule, "max": rule}
                yield make(cls, bounds | shared, argument=argument, on=on)


@dataclass
class Sample:
    """A valid call. `call` is its arguments in Python, with the makers of conformance/script.py."""

    call: str
    chip: str = "A2"
    lenient: bool = False  # The card would refuse it.
    results: str = "values"  # Or "shapes", where the values are unspecified or random.
    differentiable: bool = True  # False where the operator has a gradient, but this call has none.


@dataclass
class Entry:
    family: str
    schema: Schema
    doc: str = ""
    source: str = ""
    evidence: str = "manual"
    sample: list[Sample] = field(default_factory=list)

    # Checks.
    chips: list[str] = field(default_factory=lambda: CHIPS)
    feature: str = ""
    generations: list[str] = field(default_factory=list)
    format_aware: bool = False
    dtypes: dict[str, list[str]] = field(default_factory=dict)
    choices: dict[str, list] = field(default_factory=dict)
    limits: list[Limit] = field(default_factory=list)
    unimplemented: list[str] = field(default_factory=list)
    gaps: list[str] = field(default_factory=list)
    tuning_only: list[str] = field(default_factory=list)
    on_cpu: list[str] = field(default_factory=list)

    # Effects.
    moves: bool = False
    stateful: bool = False
    random: bool = False
    writes: list[str] = field(default_factory=list)
    returns: list[str] = field(default_factory=list)
    backward: dict[str, str] | str | None = None

    # The function.
    function: str = ""
    arguments: str = ""
    rename: dict[str, str] = field(default_factory=dict)
    form_of: str = ""
    composite: bool = False
    front: bool = False

    # What the whole table decides.
    gradient_of: str = field(default="", init=False)
    functional: str = field(default="", init=False)
    formula: object = field(default=None, init=False)

    @classmethod
    def read(cls, family, keys):
        cls.check_keys(keys)
        limits = [
            limit
            for argument, rules in keys.get("limits", {}).items()
            for rule in listed(rules)
            for limit in Limit.read(argument, rule)
        ]
        samples = [
            make(Sample, sample if isinstance(sample, dict) else {"call": sample})
            for sample in listed(keys.get("sample", []))
        ]
        parsed = {
            "schema": Schema.parse(keys.get("schema", "")),
            "chips": read_chips(keys.get("chips", CHIPS)),
            "dtypes": {name: read_dtypes(set_) for name, set_ in keys.get("dtypes", {}).items()},
            "limits": limits,
            "sample": samples,
        }
        entry = make(cls, keys | parsed, family=family)
        for limit in limits:
            limit.evidence = limit.evidence or entry.evidence
            limit.source = limit.source or entry.source
        entry.check()
        return entry

    @classmethod
    def check_keys(cls, keys):
        kinds = {list: "a list", dict: "a mapping", bool: "true or false"}
        types = {f.name: get_origin(f.type) or f.type for f in fields(cls)}
        types |= {"limits": dict, "sample": None}  # As they are written.
        for key, value in keys.items():
            if types.get(key) in kinds and not isinstance(value, types[key]):
                raise ValueError(f"{key} must be {kinds[types[key]]}, but got {value!r}")
            if key in _CHECKS and (main := keys.get("form_of")):
                raise ValueError(f"a form shares the checks of {main}, so it takes no {key}")

    def check_types(self, what, names, kind):
        for name in names:
            type_ = self.schema.arguments[self.schema.index(name)].type
            if not type_.startswith(_ARGUMENT_TYPES[kind]) or ("[" in type_ and kind != "tensors"):
                raise ValueError(f"{what} takes {kind}, but {name} is {type_}")

    def check(self):
        for name in [*self.rename, *self.unimplemented, *self.tuning_only]:
            self.schema.index(name)
        for key in ("dtypes", "on_cpu", "writes", "returns"):
            self.check_types(key, filter(None, getattr(self, key)), "tensors")
        self.check_types("choices", self.choices, "ints and strings")
        for limit in self.limits:
            kind = "ints and bools" if limit.on == "value" else "tensors"
            self.check_types(f"a limit on {limit.on}", [limit.argument], kind)
        if self.composite and self.backward:
            raise ValueError("a composite takes no backward: the operators that it calls have one")
        for generation in self.generations:
            one_of(generation, ["aclop", "aclnn"], "generation")
        one_of(self.evidence, EVIDENCE, "evidence")
        if self.form_of:
            return
        if not self.doc:
            raise ValueError("it needs a doc")
        if self.is_public and not self.source:
            raise ValueError("it needs a source")

    @property
    def name(self):
        return self.schema.qualified

    @property
    def is_public(self):
        return self.schema.namespace != "foothill"

    @property
    def has_function(self):
        return not (self.form_of or self.gradient_of)

    @property
    def written(self):
        """The arguments that it writes, whether or not its schema says so."""
        return [a for a in self.schema.arguments if a.written_alias or a.name in self.writes]

    @property
    def returned(self):
        """For each result, the argument that it is, or None if it is new."""
        if self.returns:
            return self.returns
        by_alias = {a.written_alias: a.name for a in self.schema.arguments if a.written_alias}
        return [by_alias.get(result.written_alias) for result in self.schema.results]

    @property
    def new_results(self):
        pairs = zip(self.schema.results, self.returned, strict=True)
        return [result for result, argument in pairs if argument is None or self.composite]

    @property
    def function_name(self):
        """By default "slice" for npu_slice, and "scatter_in_place" for npu_scatter_."""
        stem = self.schema.name.strip("_").removeprefix("npu_")
        in_place = "_in_place" if self.schema.name.endswith("_") else ""
        overload = self.schema.overload and f"_{self.schema.overload}"
        return self.function or f"{stem}{in_place}{overload}".lower()

    @property
    def struct_name(self):
        return self.arguments or self.function_name.title().replace("_", "")
