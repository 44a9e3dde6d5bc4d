"""The HTTP tool: an order look-up."""

import sys

from json_server import json_server

ORDERS = {
    "A-1001": {"item": "teapot", "price": "24.00", "status": "delivered", "customer": "ada"},
    "A-1002": {"item": "kettle", "price": "39.50", "status": "shipped", "customer": "bo"},
}


def lookup(arguments):
    order_id = arguments["order_id"]
    print(f"  [HTTP]   lookup_order {order_id!r}", file=sys.stderr)
    if order_id not in ORDERS:
        # error_when makes this a failure, which the model is asked to reflect on.
        return {"status": "error", "message": "No such order. Ids are written like A-1001."}
    order = ORDERS[order_id]
    return {"order_id": order_id, "item": order["item"], "status": order["status"]}


if __name__ == "__main__":
    json_server(8802, lookup).serve_forever()
