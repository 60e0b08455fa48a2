"""What `foothill conformance` tries: rules' examples, and operators' samples and limits."""

import dataclasses
import hashlib
import json


def _probe(title, basis, code, **keys):
    blank = {"operator": "", "generation": "", "needs": "", "limit": None, "values": False}
    call = blank | {"code": code} | keys
    # Another release's output is comparable wherever the call is the same.
    digest = hashlib.sha256(json.dumps(call, sort_keys=True).encode()).hexdigest()[:8]
    about = {"title": title, "evidence": basis.evidence, "source": basis.source}
    return {"id": f"{title} {digest}", **about, **call}


def _of_entry(entry, main):
    name = entry.name.removeprefix("npu::")
    for number, sample in enumerate(entry.sample, 1):
        shared = {"operator": name, "needs": "group" if "GROUP" in sample.call else ""}
        values = sample.results == "values"
        yield _probe(f"{name}, sample {number}", main, sample.call, values=values, **shared)
        for limit in entry.limits * (number == 1):
            title = f"{name}, beyond the limit on {limit.argument}'s {limit.on}"
            yield _probe(title, limit, sample.call, limit=dataclasses.asdict(limit), **shared)


def probes(rules, table):
    found = [
        _probe(f"{rule.name}, {verb}", rule, code, generation=rule.generation, needs=rule.needs)
        for rule in rules
        for verb, code in [("broken", rule.breaks), ("kept", rule.keeps)]
        if not (rule.hangs and verb == "broken")
    ]
    for entry in table:
        if entry.is_public:
            found += _of_entry(entry, table.main_form(entry))
    return found
