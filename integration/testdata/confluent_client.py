"""Produce requests, act as the tool worker and print the responses, all with confluent-kafka."""
import json
import sys

from confluent_kafka import Consumer, Producer

brokers, count = sys.argv[1], int(sys.argv[2])
producer = Producer({"bootstrap.servers": brokers})
consumer = Consumer({
    "bootstrap.servers": brokers,
    "group.id": "python",
    "auto.offset.reset": "earliest",
    "isolation.level": "read_committed",
})
consumer.subscribe(["tool-requests", "chat-responses"])

for n in range(count):
    request = {"id": f"r{n}", "model": "chat", "messages": [{"role": "user", "content": f"A{n}"}]}
    producer.produce("chat-requests", key=f"customer-{n % 5}", value=json.dumps(request))
producer.flush()

while count:
    record = consumer.poll(1)
    if record is None:
        continue
    if record.error():
        sys.exit(str(record.error()))
    if record.topic() == "chat-responses":
        print(record.value().decode())
        count -= 1
        continue
    event = json.loads(record.value())
    results = {
        call["id"]: call["function"]["arguments"]["order_id"] + " shipped"
        for call in event["attributes"]["tool_calls"]
    }
    answer = {"type": "_tool_response_event", "attributes": {"request_id": event["id"], "responses": results}}
    producer.produce("tool-responses", key=event["id"], value=json.dumps(answer))
    producer.poll(0)
consumer.close()
