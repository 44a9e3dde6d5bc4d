"""The worker: it answers the refund tool through Kafka.

Usage: worker.py [BROKERS]
"""

import json
import sys
import threading
import uuid
from datetime import datetime, timezone

from confluent_kafka import Consumer, KafkaException, Producer

from shop import ORDERS

# The id of the call that refunded each order. A real worker stores it in the same
# transaction as the refund, because it can read a request again after a crash.
refunded_by = {}


class Refused(Exception):
    """A failure that the model should hear about."""


def refund(call_id, order_id, customer):
    order = ORDERS.get(order_id)
    # The model chooses the arguments, but user_context comes from the producer.
    if order is None or order["customer"] != customer:
        raise Refused("This customer has no such order.")
    if refunded_by.setdefault(order_id, call_id) != call_id:
        raise Refused("This order has already been refunded.")
    print(f"  [worker] refund {order_id!r}", file=sys.stderr)
    return {"order_id": order_id, "refunded": order["price"]}


def expired(request):
    # Whole seconds, as Python before 3.11 reads neither Z nor every length of fraction.
    deadline = datetime.fromisoformat(request["attributes"]["expires_at"][:19] + "+00:00")
    return datetime.now(timezone.utc) >= deadline


def answer(request):
    """Return the response to the request's refund calls, or None if it has none."""
    context = request["attributes"].get("user_context")
    customer = context.get("customer") if isinstance(context, dict) else None
    responses, success, error = {}, {}, {}
    for call in request["attributes"]["tool_calls"]:
        if call["function"]["name"] != "refund":
            continue  # Another worker's.
        call_id = call["id"]
        try:
            responses[call_id] = refund(call_id, call["function"]["arguments"]["order_id"], customer)
        except Refused as refusal:
            responses[call_id], error[call_id] = None, str(refusal)
        success[call_id] = call_id not in error
    if not responses:
        return None
    attributes = {"request_id": request["id"], "responses": responses, "success": success, "error": error}
    return {"id": str(uuid.uuid4()), "type": "_tool_response_event", "attributes": attributes}


def require_delivery(error, _record):
    if error:
        raise KafkaException(error)


def serve(brokers, stop):
    producer = Producer({"bootstrap.servers": brokers})
    consumer = Consumer({
        "bootstrap.servers": brokers,
        "group.id": "refund-worker",
        "isolation.level": "read_committed",
        "auto.offset.reset": "earliest",
        "enable.auto.commit": False,
    })
    consumer.subscribe(["tool-requests"])
    try:
        while not stop.is_set():
            record = consumer.poll(0.2)
            if record is None:
                continue
            if record.error():
                print(f"worker: {record.error()}", file=sys.stderr)
                continue
            request = json.loads(record.value())
            if not expired(request) and (response := answer(request)):
                producer.produce("tool-responses", json.dumps(response), record.key(), on_delivery=require_delivery)
                producer.flush()
            # Only now, so that a crash repeats the answer and never loses it.
            consumer.commit(record, asynchronous=False)
    finally:
        consumer.close()


if __name__ == "__main__":
    serve(sys.argv[1] if len(sys.argv) > 1 else "127.0.0.1:9092", threading.Event())
