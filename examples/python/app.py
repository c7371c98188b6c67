"""The service `shop`, on PostgreSQL and behind the sidecar. Run `uvicorn app:app`."""

import os
from datetime import timedelta
from typing import Annotated

from fastapi import FastAPI, Header, HTTPException, Request, Response
from psycopg import OperationalError
from psycopg.types.json import Json
from psycopg_pool import ConnectionPool
from pydantic import BaseModel

TIME_TO_PAY = timedelta(seconds=float(os.environ.get("SECONDS_TO_PAY", "900")))
# What each event does to the customer's balance.
SIGNS = {"shop.order.placed": 1, "shop.order.expired": -1}

app = FastAPI()
# Each `with pool.connection()` is one transaction.
pool = ConnectionPool(os.environ["DATABASE_URL"], open=True, timeout=5)
with pool.connection(timeout=60) as setup:
    setup.execute("""
        SELECT pg_advisory_xact_lock(1);
        CREATE TABLE IF NOT EXISTS orders (id text PRIMARY KEY, paid boolean DEFAULT false);
        CREATE TABLE IF NOT EXISTS ledger (order_id text, cents bigint)""")


class Order(BaseModel):
    id: str
    cents: int


@app.post("/orders", status_code=204)
def place(order: Order) -> None:
    """The order, its event and its expiry exist together, or not at all."""
    payload = order.model_dump_json()
    with pool.connection() as tx:
        new = tx.execute("INSERT INTO orders VALUES (%s) ON CONFLICT DO NOTHING", [order.id])
        if new.rowcount == 0:
            return
        tx.execute(
            "SELECT garenne.publish('shop', 'shop.order.placed', %s, key => %s)",
            [payload, order.id],
        )
        tx.execute(
            """SELECT garenne.publish('shop', 'shop.order.expired', %s,
                                      key => %s, id => %s, publish_at => now() + %s)""",
            [payload, order.id, f"expire-{order.id}", TIME_TO_PAY],
        )


@app.post("/orders/{order_id}/payment", status_code=204)
def pay(order_id: str) -> None:
    """An order is paid or it expires, and never both."""
    with pool.connection() as tx:
        paid = tx.execute(
            """UPDATE orders SET paid = paid OR garenne.cancel('shop', 'expire-' || id)
               WHERE id = %s RETURNING paid""",
            [order_id],
        ).fetchone()
    if paid != (True,):
        raise HTTPException(409, "the order has expired, or was never placed")


@app.post("/events/{event_type}", status_code=204)
def book(
    event_type: str,
    order: Order,
    garenne_inbox_key: Annotated[str, Header()],
    traceparent: Annotated[str | None, Header()] = None,
) -> None:
    """An event may come twice, and is booked once."""
    cents = SIGNS[event_type] * order.cents
    with pool.connection() as tx:
        if tx.execute("SELECT garenne.first_time(%s)", [garenne_inbox_key]).fetchone() != (True,):
            return
        tx.execute("INSERT INTO ledger VALUES (%s, %s)", [order.id, cents])
        # Not in the answer, which can be lost after the commit.
        tx.execute(
            "SELECT garenne.publish('shop', 'shop.ledger.booked', %s, traceparent => %s)",
            [Json({"id": order.id, "cents": cents}), traceparent],
        )


@app.exception_handler(OperationalError)
def database_is_down(_request: Request, _error: OperationalError) -> Response:
    """A 503 pauses the deliveries, and spends no attempt."""
    pool.check()
    return Response(status_code=503)
