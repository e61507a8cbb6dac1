"""Refuses a model that computes all its attention itself, and so would never call hipkiln.

transformers accepts a registered name for any model, so the check is added to `PreTrainedModel`.
"""

import sys
import warnings
from functools import wraps
from typing import Any
from weakref import WeakValueDictionary

import torch
from transformers import PreTrainedModel

from hipkiln.errors import InputError

Namespace = dict[str, Any]

# By id: the configs of models that join several families, and the configs of their parts.
_COMPOSITE: WeakValueDictionary[int, Any] = WeakValueDictionary()


def install(name: str) -> None:
    """From now on, each model that is given the attention implementation `name` is checked."""
    choose = PreTrainedModel.get_correct_attn_implementation

    @wraps(choose)
    def choose_and_check(model: Any, *arguments: Any, **keywords: Any) -> Any:
        chosen = choose(model, *arguments, **keywords)
        if chosen == name:
            namespaces = _namespaces(type(model))
            _check(model, namespaces)
            _add_to_layer_tables(name, namespaces)
        return chosen

    PreTrainedModel.get_correct_attn_implementation = choose_and_check


def _check(model: Any, namespaces: list[Namespace]) -> None:
    """A composite model, or a part of one, gets only a warning: other parts may call hipkiln."""
    config = model.config
    parts = [part for name in config.sub_configs if (part := getattr(config, name, None))]
    if id(config) in _COMPOSITE or any(part.__module__ != config.__module__ for part in parts):
        _COMPOSITE.update({id(each): each for each in (config, *parts)})
    if _has_own_attention(namespaces):
        fault = f"{type(model).__name__} computes attention itself, so hipkiln cannot serve it"
        if id(config) not in _COMPOSITE:
            raise InputError(f'{fault}; use attn_implementation="eager"')
        warnings.warn(f"{fault}; only the model's other parts will use hipkiln", stacklevel=3)


def _add_to_layer_tables(name: str, namespaces: list[Namespace]) -> None:
    """Some models look up a layer's class by the implementation's name.

    They get eager attention's class, because hipkiln gives them eager attention's masks.
    """
    for table in (value for names in namespaces for value in names.values()):
        if type(table) is dict and _is_layer(table.get("eager")):
            table.setdefault(name, table["eager"])


def _namespaces(model_class: type) -> list[Namespace]:
    """The globals of the Python modules that define the model's class and its own bases."""
    bases = [base for base in model_class.__mro__ if base not in PreTrainedModel.__mro__]
    return [vars(sys.modules[base.__module__]) for base in bases if base.__module__ in sys.modules]


def _has_own_attention(namespaces: list[Namespace]) -> bool:
    """Whether the modules define attention layers, but never look up an attention function."""
    return not any("ALL_ATTENTION_FUNCTIONS" in names for names in namespaces) and any(
        "Attention" in name and _is_layer(value)
        for names in namespaces
        for name, value in names.items()
    )


def _is_layer(value: object) -> bool:
    return isinstance(value, type) and issubclass(value, torch.nn.Module)
