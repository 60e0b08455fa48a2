from foothill.utils.flops import FlopsCounter

_FlopsCounter = FlopsCounter
