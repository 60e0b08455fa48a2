"""One rule, checked: a misspelt key, chip or code stops the build."""

import re
from dataclasses import dataclass, field
from pathlib import Path

from operator_table.entry import CHIPS, EVIDENCE, listed, make, one_of, read_chips
from operator_table.table import blaming, read_entries

FOLDER = Path(__file__).resolve().parents[2] / "csrc" / "chips" / "rules"
KINDS = ["refusal", "fallback", "precision", "defect", "conversion", "sync"]
ERRORS = ["RuntimeError", "TypeError", "ValueError", "IndexError", "NotImplementedError"]
_OPERAND = re.compile(r"\$(\w+)")


@dataclass
class Rule:
    table: str
    name: str
    operators: list[str]
    says: str
    evidence: str
    source: str
    breaks: str
    keeps: str
    fix: str = ""
    chips: list[str] = field(default_factory=lambda: CHIPS)
    generation: str = ""
    when: str = ""
    kind: str = "refusal"
    raises: str = "RuntimeError"
    code: str = ""
    vendor_kernel: str = ""
    gated: bool = False
    fatal: bool = False
    hangs: bool = False
    needs: str = ""

    @classmethod
    def read(cls, table, keys):
        parsed = {"chips": read_chips(keys.get("chips", CHIPS))}
        if "operators" in keys:
            parsed["operators"] = listed(keys["operators"])
        if isinstance(keys.get("when"), bool):
            parsed["when"] = str(keys["when"]).lower()
        rule = make(cls, keys | parsed, table=table)
        rule.check()
        return rule

    def check(self):
        if not re.fullmatch(r"[a-z][a-z0-9_]*", self.name):
            raise ValueError("its name must be in snake_case")
        one_of(self.evidence, EVIDENCE, "evidence")
        one_of(self.kind, KINDS, "kind")
        one_of(self.raises, ERRORS, "error")
        one_of(self.generation, ["", "aclop", "aclnn"], "generation")
        one_of(self.needs, ["", "group", "process"], "need")
        if self.evidence == "card" and "https://" not in self.source:
            raise ValueError("a card's log needs a link as its source")
        if self.finding == "refusal" and not re.fullmatch(r"ERR\d{5}|none", self.code):
            raise ValueError(f"code must be like ERR01001, or none, but got '{self.code}'")
        if self.gated and self.kind != "fallback":
            raise ValueError("only a fallback can be gated")
        if self.fatal and self.finding != "refusal":
            raise ValueError("only a refusal can be fatal")

    @property
    def finding(self):
        """The kind that the report gives it."""
        return "doubt" if self.evidence == "inferred" else self.kind

    @property
    def met_on(self):
        """950 has no aclop kernels."""
        return [chip for chip in self.chips if (chip, self.generation) != ("950", "aclop")]

    @property
    def operands(self):
        return list(dict.fromkeys(_OPERAND.findall(self.when)))

    @property
    def condition(self):
        return _OPERAND.sub(lambda found: f"a[{self.operands.index(found[1])}]", self.when)


def read_rules(folder=FOLDER):
    rules = {}
    for path in sorted(folder.glob("*.yaml")):
        for keys in read_entries(path):
            with blaming(path, keys.get("name")):
                rule = Rule.read(path.stem, keys)
                if rules.setdefault(rule.name, rule) is not rule:
                    raise ValueError("it is listed twice")
    return list(rules.values())
