"""Comparing the TypedDict of a method's keyword arguments with the model that validates them."""

from collections.abc import Mapping, Sequence
from types import UnionType
from typing import Annotated, get_args, get_origin, get_type_hints, is_typeddict

from pydantic import BaseModel

from taskloom.domain.file import FileSource


def get_variants(annotation):
    """The members of a union without constraints. Models and dicts count as Mapping, and lists as Sequence."""
    if annotation is FileSource:  # the client uploads a path, and sends its id
        return {str}
    origin = get_origin(annotation)
    if origin is Annotated:
        return get_variants(get_args(annotation)[0])
    if isinstance(annotation, UnionType):
        return {variant for member in get_args(annotation) for variant in get_variants(member)}
    if origin in (list, Sequence):
        return {(Sequence, *get_variants(get_args(annotation)[0]))}
    is_model = isinstance(annotation, type) and issubclass(annotation, BaseModel)
    return {Mapping if is_model or is_typeddict(annotation) or origin in (dict, Mapping) else annotation}


def assert_keys_match_model(typed_dict, model, *, exclude=frozenset()):
    """`typed_dict` is closed, and has the fields of `model` except `exclude`, with their types and requiredness."""
    fields = {name: field for name, field in model.model_fields.items() if name not in exclude}
    actual = {name: get_variants(hint) for name, hint in get_type_hints(typed_dict).items()}
    expected = {name: get_variants(field.annotation) for name, field in fields.items()}
    differing = {name for name in actual | expected if actual.get(name) != expected.get(name)}
    assert not differing, f"{typed_dict.__name__} and {model.__name__} differ in {sorted(differing)}"
    assert typed_dict.__required_keys__ == {name for name, field in fields.items() if field.is_required()}
    assert typed_dict.__closed__
