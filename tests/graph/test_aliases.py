"""The state goes by field name, whatever aliases pydantic has for its fields."""

import operator
from typing import Annotated

import pydantic
import pydantic.v1
import pytest
from pydantic import AliasChoices, AliasPath, BaseModel, Field
from pydantic.alias_generators import to_camel

from kernel.graphs import wire


class Model(BaseModel):
    user_name: str = Field("nobody", alias="userName")


class Generated(BaseModel, alias_generator=to_camel):
    user_name: str = "nobody"


class Choices(BaseModel):
    user_name: str = Field("nobody", validation_alias=AliasChoices(AliasPath("users", 0), "userName"))


class Constructed(Model):
    def __init__(self, **values):
        super().__init__(**values)


class Old(pydantic.v1.BaseModel):
    user_name: str = pydantic.v1.Field("nobody", alias="userName")


@pydantic.dataclasses.dataclass(config={"strict": True})
class Data:
    user_name: str = Field("nobody", alias="userName")


class Address(BaseModel):
    zip_code: str = Field("", alias="zipCode")


class Order(BaseModel):
    id: int = 0
    customer: int = Field(0, validation_alias="id")
    address: Address | None = None


ALIASED = [Model, Generated, Choices, Constructed, Old, Data]


def seen_by_a_node(schema, given, update=None):
    seen = []
    wire("^>a>b", schema, a=lambda state: update, b=seen.append).compile().invoke(given)
    return seen[0]


@pytest.mark.parametrize("schema", ALIASED)
def test_an_update_by_name_reaches_the_next_node(schema):
    assert seen_by_a_node(schema, {}, {"user_name": "Ada"}).user_name == "Ada"


@pytest.mark.parametrize("address", [{"zipCode": "1"}, {"zip_code": "1"}])
def test_an_alias_that_is_another_fields_name_does_not_take_its_value(address):
    order = seen_by_a_node(Order, {}, {"id": 1, "customer": 2, "address": address})
    assert (order.id, order.customer, order.address.zip_code) == (1, 2, "1")


def test_a_reducer_starts_from_the_default_in_a_field_call():
    @pydantic.dataclasses.dataclass
    class Tank:
        fuel: Annotated[int, operator.add] = Field(default=40, ge=0)

    class OldTank(pydantic.v1.BaseModel):
        fuel: Annotated[int, operator.add] = pydantic.v1.Field(default=40)

    for schema in (Tank, OldTank):
        assert seen_by_a_node(schema, {}, {"fuel": -3}).fuel == 37
