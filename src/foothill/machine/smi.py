"""`npu-smi`, with the virtual devices in the tables that programs parse.

It lists no process, bus address or CPU affinity. Programs that find those go on to bind the host's
CPUs and interrupts to them.
"""

import argparse
import os
import sys

from foothill import _chips


def main() -> None:
    parser = argparse.ArgumentParser(prog="npu-smi", description="Foothill's virtual devices.")
    parser.add_argument("command", choices=["info"])
    parser.add_argument("-l", action="store_true", help="list the cards")
    parser.add_argument("-m", action="store_true", help="show each chip's numbers")
    parser.add_argument("-t", choices=["board", "health", "memory"], help="show this of one card")
    parser.add_argument("-i", type=int, metavar="CARD")
    parser.add_argument("-c", type=int, choices=[0], metavar="CHIP")
    options = parser.parse_args()
    try:
        settings, cards = _chips.read_settings(), _cards()
    except ValueError as error:
        sys.exit(f"npu-smi: {error}")
    if (options.t or options.i is not None) and options.i not in cards:
        parser.error(f"-i must be one of the cards {cards}, but got {options.i}")

    if options.t:
        lines = _fields({"NPU ID": options.i} | _facts(settings)[options.t])
    elif options.l:
        lines = _fields({"Total Count": len(cards)})
        for card in cards:
            lines += ["", *_fields({"NPU ID": card, "Chip Count": 1})]
    elif options.m:
        rows = [("NPU ID", "Chip ID", "Chip Logic ID", "Chip Phy-ID", "Chip Name")]
        rows += [(f"{n}", "0", f"{n}", f"{n}", f"Ascend {_model(settings)}") for n in cards]
        lines = ["\t" + "".join(f"{cell:20}" for cell in row).rstrip() for row in rows]
    else:
        lines = _overview(settings, cards if options.i is None else [options.i])
    print("\n".join(lines))


def _cards() -> list[int]:
    """Like the real one, it shows the machine, and not only the cards that a process may use."""
    visible = os.environ.pop("ASCEND_RT_VISIBLE_DEVICES", "").split(",")
    named = [int(number) + 1 for number in visible if number.strip().isdecimal()]
    return list(range(min(max([_chips.visible_devices(), *named]), 64)))


def _model(settings: "_chips.Settings") -> str:
    return settings.chip.name.removeprefix("Ascend")


def _facts(settings: "_chips.Settings") -> dict[str, dict[str, object]]:
    # Later chips give their model in two fields, as 910_9391 does.
    series, _, variant = _model(settings).partition("_")
    names = {"NPU Name": variant, "Chip Name": f"Ascend{series}"}
    return {
        "board": {
            "Chip ID": 0,
            **(names if variant else {"Chip Type": "Ascend", "Chip Name": series}),
        },
        "health": {"Chip Count": 1, "Health": "OK"},
        "memory": {"Chip Count": 1, "HBM Capacity(MB)": settings.memory >> 20},
    }


def _fields(values: dict[str, object]) -> list[str]:
    return [f"\t{name:31}: {value}" for name, value in values.items()]


def _overview(settings: "_chips.Settings", cards: list[int]) -> list[str]:
    def row(card: str, health: str, usage: str) -> str:
        return f"| {card:26}| {health:14}| {usage:44}|"

    rule = f"+{'=' * 27}+{'=' * 15}+{'=' * 45}+"
    lines = [
        rule,
        f"| {'npu-smi (Foothill): virtual devices, whose use is not measured':88}|",
        rule,
        row("NPU   Name", "Health", "Power(W)    Temp(C)"),
        row("Chip", "Bus-Id", "AICore(%)   HBM-Usage(MB)"),
        rule,
    ]
    for card in cards:
        lines += [
            row(f"{card:<6}{_model(settings)}", "OK", "NA          NA"),
            row("0", "NA", f"0           0 / {settings.memory >> 20}"),
            rule,
        ]
    return lines


if __name__ == "__main__":
    main()
