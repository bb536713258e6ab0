"""One of PyTorch's operators, as its schema describes it."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

Operands = dict[str, Any]  # an operation's arguments, by their names in the schema


class Operator:
    def __init__(self, name: str, checks_all_devices: bool) -> None:
        """`name` is like "aten::add_.Tensor"."""
        namespace, _, rest = name.partition("::")
        self.name, _, overload = rest.partition(".")
        self.family = self.name.removesuffix("_")  # "add", for `add_` too
        self.checks_all_devices = checks_all_devices
        packet = getattr(getattr(torch.ops, namespace), self.name)
        self.overload = getattr(packet, overload or "default")
        self.schema = self.overload._schema
        arguments = self.schema.arguments
        self.parameters = [each.name for each in arguments]
        self.written = [each.name for each in arguments if each.is_write]
        self.outs = [each.name for each in arguments if each.is_out]
        self.tensors = [each.name for each in arguments if "Tensor" in str(each.type)]
        self.is_random = "generator" in self.parameters
        self.takes_numbers = torch._C._should_allow_numbers_as_tensors(self.name)


def tensors_in(operands: Operands, names: list[str]) -> Iterator[tuple[str, Tensor]]:
    for name in names:
        value = operands.get(name)
        for item in value if type(value) is list else (value,):
            if isinstance(item, Tensor):
                yield name, item
