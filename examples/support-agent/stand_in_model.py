"""A script that stands in for a model, on the Chat Completions API.

It keeps no state: what it knows of earlier turns comes from the processor's memory.
"""

import json
import re

from json_server import json_server

ORDER_ID = re.compile(r"\b([A-Za-z])-?(\d{4})\b")


def say(text):
    return {"role": "assistant", "content": f"(scripted stand-in, not a model) {text}"}


def call(name, **arguments):
    function = {"name": name, "arguments": json.dumps(arguments)}
    return {"role": "assistant", "tool_calls": [{"id": "call", "type": "function", "function": function}]}


def last_order(messages):
    """Return the order that the customer named last, written properly."""
    found = ORDER_ID.findall(" ".join(m["content"] for m in messages if m["role"] == "user"))
    return "-".join(found[-1]).upper() if found else None


def after_question(messages):
    question = messages[-1]["content"]
    if "refund" in question.lower():
        order = last_order(messages)
        return call("refund", order_id=order) if order else say("Which order do you mean?")
    if typed := ORDER_ID.search(question):
        return call("lookup_order", order_id=typed.group())
    return call("search_docs", query=question)


def after_result(messages):
    tool, text = messages[-2]["tool_calls"][0]["function"]["name"], messages[-1]["content"]
    result = json.loads(text) if text.startswith("{") else {}
    if "reflection_guidance" in result:
        if tool == "lookup_order" and result["retry_count"] == 1:
            return call(tool, order_id=last_order(messages))
        return say(f"Sorry, that did not work: {result['error_details']}")
    if tool == "lookup_order":
        return say(f"Order {result['order_id']}, a {result['item']}, is {result['status']}.")
    if tool == "refund":
        return say(f"I have refunded {result['refunded']} for order {result['order_id']}.")
    return say(text)


def complete(request):
    messages = request["messages"]
    message = after_result(messages) if messages[-1]["role"] == "tool" else after_question(messages)
    finish = "tool_calls" if "tool_calls" in message else "stop"
    return {"model": "stand-in", "choices": [{"index": 0, "message": message, "finish_reason": finish}]}


if __name__ == "__main__":
    json_server(8801, complete).serve_forever()
