"""An order as a pydantic model. Run it to print its schemas."""

import json
from typing import Annotated, Literal

from pydantic import BaseModel, Field

Count = Annotated[int, Field(ge=0, lt=2**32)]


class Line(BaseModel):
    sku: str
    quantity: Count


class Address(BaseModel):
    city: str


class OrderPlaced(BaseModel):
    id: str
    cents: Count
    currency: Literal["EUR", "USD"]
    lines: list[Line]
    address: Address | None = None


READS = OrderPlaced.model_json_schema(mode="validation")
WRITES = OrderPlaced.model_json_schema(mode="serialization")

if __name__ == "__main__":
    print(json.dumps({"reads": READS, "writes": WRITES}))
