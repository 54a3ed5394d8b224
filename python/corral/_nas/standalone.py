"""Writes a candidate as a module that needs only PyTorch, with its keys and initial weights."""

from __future__ import annotations

import base64
import io
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from torch import nn

from corral._nas import generated, literals, weights
from corral._nas.initializers import InitRecorder, copying
from corral._nas.literals import CaptureError
from corral._nas.modules import Frozen
from corral._nas.rng import RngScope

# Weights up to this size go in the source, even if they could go in a file beside it.
_MAX_INLINE_BYTES = 1 << 20
_MAX_LITERAL_ELEMENTS = 64


def write(
    graph_model: generated.GraphModel, flat: str, draws: InitRecorder, path: Path | None
) -> str:
    """Return the source, and write it to path if there is one.

    flat is Go's source for the candidate, and draws has recorded the candidate being built.
    """
    outline = _Outline(graph_model.model)
    imports = set(graph_model.imports)

    def source(setup: list[str], tail: str = "") -> str:
        lines = sorted(imports, key=lambda line: (line.startswith("from"), line))
        methods = [_method("__init__(self)", outline.lines + setup)]
        if outline.frozen:
            evaluating = [f"{part}.eval()" for part in outline.frozen]
            body = ["super().train(mode)", *evaluating, "return self"]
            if "self" in outline.frozen:
                body = ["return super().train(False)"]
            methods.append(_method("train(self, mode=True)", body))
        head = "\n".join(lines) + f"\n\n\nclass Model({outline.base}):\n"
        return head + "\n".join([*methods, graph_model.forward_of(flat)]) + tail

    with RngScope(0), draws:
        plain = generated.define(source([]))()
    if missing := graph_model.model.state_dict().keys() ^ plain.state_dict().keys():
        raise CaptureError(f"the state_dict's key {min(missing)!r} cannot be written as source")
    setup, given = _setup(graph_model.model, draws, plain)
    tail = ""
    if given:
        stored = io.BytesIO()
        torch.save(given, stored)
        if path and stored.tell() > _MAX_INLINE_BYTES:
            beside = path.with_suffix(".initial.pt")
            beside.write_bytes(stored.getbuffer())
            imports.add("from pathlib import Path")
            origin = f"Path(__file__).with_name({beside.name!r})"
        else:
            imports.update(("import base64", "import io"))
            origin = "io.BytesIO(base64.b64decode(GIVEN))"
            tail = f'\n\nGIVEN = """\n{base64.encodebytes(stored.getvalue()).decode()}"""\n'
        setup += [
            f"for name, value in torch.load({origin}, weights_only=True).items():",
            '    owner, _, own = name.rpartition(".")',
            "    getattr(self.get_submodule(owner), own).copy_(value)",
        ]
    text = source(setup and ["with torch.no_grad():", *(f"    {line}" for line in setup)], tail)
    if path:
        path.write_text(text, encoding="utf-8")
    return text


def _method(signature: str, lines: list[str]) -> str:
    return f"    def {signature}:\n" + "".join(f"        {line}\n" for line in lines)


class _Outline:
    """Collects the lines that recreate a model's modules and tensors, under the same names."""

    def __init__(self, model: nn.Module) -> None:
        self.known: dict[int, str] = {}
        self.frozen: list[str] = []
        constructor = _constructor(model)
        self.base, _, arguments = constructor.partition("(")
        self.lines = [f"super().__init__({arguments}"]
        self._fill(model, "self", constructor)

    def _fill(self, module: nn.Module, place: str, constructor: str) -> None:
        self.known[id(module)] = place
        if isinstance(module, Frozen):
            self.frozen.append(place)
        if constructor not in _CONTAINERS:
            self._layer(module, place)
            return
        for name, tensor in (*module._parameters.items(), *module._buffers.items()):
            if tensor is not None:
                self._tensor(module, place, name, tensor)
        for name, child in module._modules.items():
            within = generated.reach(module, place, name)
            made = "None" if child is None else self.known.get(id(child)) or _constructor(child)
            if generated.is_listed(module, name):
                self.lines.append(f"{place}.append({made})")
            elif made == "nn.Module()" and not _holds_anything(child):
                continue
            elif within.startswith("getattr"):
                self.lines.append(f"{place}.add_module({name!r}, {made})")
            else:
                self.lines.append(f"{within} = {made}")
            if child is not None and id(child) not in self.known:
                self._fill(child, within, made)
                if module.training and not child.training:
                    self.lines.append(f"{within}.eval()")

    def _layer(self, layer: nn.Module, place: str) -> None:
        fixed = [name for name, one in layer.named_parameters() if not one.requires_grad]
        if fixed and len(fixed) == len(list(layer.parameters())):
            self.lines.append(f"{place}.requires_grad_(False)")
        else:
            self.lines += (
                f"{generated.descend(layer, place, name)}.requires_grad_(False)" for name in fixed
            )
        for name, tensor in weights.tensors_of(layer):
            own = generated.descend(layer, place, name)
            if self.known.setdefault(id(tensor), own) != own:
                self.lines.append(f"{own} = {self.known[id(tensor)]}")

    def _tensor(self, module: nn.Module, place: str, name: str, tensor: torch.Tensor) -> None:
        own, dtype = generated.reach(module, place, name), tensor.dtype
        typed = "" if dtype == torch.float32 else f", dtype={dtype}"
        made = f"torch.zeros({tuple(tensor.shape)}{typed})"
        if name in module._parameters:
            made = f"nn.Parameter({made}{'' if tensor.requires_grad else ', requires_grad=False'})"
        made = self.known.get(id(tensor), made)
        self.known.setdefault(id(tensor), own)
        if name in module._buffers:
            kept = ", persistent=False" * (name in module._non_persistent_buffers_set)
            self.lines.append(f"{place}.register_buffer({name!r}, {made}{kept})")
        elif own.startswith("getattr"):
            self.lines.append(f"{place}.register_parameter({name!r}, {made})")
        else:
            self.lines.append(f"{own} = {made}")


_CONTAINERS = "nn.Module()", "nn.ModuleList()", "nn.ModuleDict()"


def _constructor(module: nn.Module) -> str:
    if literals.is_layer(module):
        # A layer that forward calls has been captured. For any other, its tensors are enough.
        with suppress(CaptureError):
            return str(literals.value_of(module)["python"])
    if isinstance(module, nn.Identity):
        return "nn.Identity()"
    if isinstance(module, nn.ModuleDict):
        return "nn.ModuleDict()"
    return "nn.ModuleList()" if generated.is_listed(module, "0") else "nn.Module()"


def _holds_anything(module: Any) -> bool:
    parts = module.modules()
    has_layers = any(literals.is_layer(part) or isinstance(part, nn.Identity) for part in parts)
    return has_layers or any(True for _ in weights.tensors_of(module))


def _setup(
    model: nn.Module, draws: InitRecorder, plain: nn.Module
) -> tuple[list[str], dict[str, torch.Tensor]]:
    """Return statements that initialise plain like model, and the weights that must be stored."""
    lines: list[str] = []
    given, defaults = {}, dict(weights.tensors_of(plain))
    for name, tensor in weights.tensors_of(model):
        steps = draws.setup(tensor, defaults[name], exact=not tensor.requires_grad)
        if steps is None and tensor.numel() > _MAX_LITERAL_ELEMENTS:
            given[name] = tensor.detach().cpu().clone()  # a view would save its whole storage
            continue
        place = generated.descend(model, "self", name)
        lines += (step.format(place) for step in ([copying(tensor)] if steps is None else steps))
    return lines, given
