"""`shipping` books a parcel for each order, with no database. Run `uvicorn shipping:app`."""

import os

import httpx
from cloudevents.core.bindings.http import HTTPMessage, from_http_event, to_binary_event
from cloudevents.core.v1.event import CloudEvent
from fastapi import FastAPI, Request, Response

app = FastAPI()
sidecar = httpx.AsyncClient(
    base_url=os.environ.get("SIDECAR_URL", "http://127.0.0.1:7070"),
    timeout=15,  # longer than the sidecar waits for the broker
    trust_env=False,
)


@app.post("/events")
async def book_parcel(request: Request) -> Response:
    order = from_http_event(HTTPMessage(dict(request.headers), await request.body()))
    data = order.get_data()
    if not isinstance(data, dict) or "orderId" not in data:
        # Dead at once. An exception would be a 500, and so a retry.
        return Response(status_code=422, headers={"Garenne-Error-Code": "NO_ORDER_ID"})

    attributes = {
        # The same on a retry, so that a consumer can tell a duplicate.
        "id": f"parcel-{order.get_id()}",
        "source": "/shipping",
        "type": "shipping.parcel.booked",
        "traceparent": request.headers.get("traceparent"),
    }
    parcel = to_binary_event(CloudEvent(attributes, {"orderId": data["orderId"]}))
    answer = await sidecar.post("/publish/shipping", headers=parcel.headers, content=parcel.body)
    answer.raise_for_status()
    print(f"shipped {data['orderId']}", flush=True)
    return Response(status_code=204)
