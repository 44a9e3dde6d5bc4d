"""The MCP server: a search of the help pages, over stdio.

It speaks just enough of the protocol to need no package. Build a real one on an MCP SDK.
"""

import json
import re
import sys

PAGES = {
    "Damaged goods": "If an item arrives damaged, we refund it in full. You need not send it back.",
    "Returns": "You can return an unused item within 30 days of delivery.",
    "Shipping": "Orders ship within two working days.",
}

SEARCH = {
    "name": "search_docs",
    "description": "Search the shop's help pages.",
    "inputSchema": {"type": "object", "properties": {"query": {"type": "string"}}, "required": ["query"]},
}


def words(text):
    return set(re.findall(r"\w{4,}", text.lower()))


def search(query):
    scores = {title: len(words(query) & words(f"{title} {text}")) for title, text in PAGES.items()}
    best = max(scores, key=scores.get)
    return PAGES[best] if scores[best] else "No page matches."


def answer(method, params):
    if method == "initialize":
        about = {"name": "docs", "version": "1"}
        return {"result": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": about}}
    if method == "tools/list":
        return {"result": {"tools": [SEARCH]}}
    if method == "tools/call":
        return {"result": {"content": [{"type": "text", "text": search(params["arguments"]["query"])}]}}
    if method == "ping":
        return {"result": {}}
    return {"error": {"code": -32601, "message": "Method not found"}}


if __name__ == "__main__":
    for line in sys.stdin.buffer:
        request = json.loads(line)
        if "id" in request:
            reply = answer(request["method"], request.get("params"))
            print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)
