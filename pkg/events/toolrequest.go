package events

import (
	"bytes"
	"cmp"
	"encoding/json"

	"github.com/go-json-experiment/json/jsontext"
)

// DecodeToolRequest reads a tool request, with its calls flat or nested under "function".
func DecodeToolRequest(data []byte) (*ToolRequest, error) {
	event, err := decodeStrictly(data, typeToolRequest, (*ToolRequest).readAttribute)
	if err != nil {
		return nil, err
	}
	request := &event.attributes
	request.ID, request.RequestID, request.NumericRequestID = event.id, event.upstreamID, event.numericUpstream
	if len(request.Calls) == 0 {
		return nil, invalidEvent("tool_calls is missing or empty")
	}
	return request, nil
}

func (r *ToolRequest) readAttribute(p *parser, name []byte) bool {
	switch string(name) {
	case "model":
		r.Model = p.text()
	case "expires_at":
		r.ExpiresAt = p.time()
	case "user_context":
		r.UserContext = p.raw()
	case "tool_calls":
		r.Calls = p.toolCalls()
	default:
		return false
	}
	return true
}

func (p *parser) toolCalls() (calls []ToolCall) {
	for range p.elements() {
		var call ToolCall
		for name := range p.members() {
			call.readMember(p, name)
		}
		if call.Name == "" {
			p.reject(nil, "must name its function")
			continue
		}
		call.ID = cmp.Or(call.ID, call.OriginalID)
		if call.Arguments == nil {
			call.Arguments = json.RawMessage("{}")
		}
		calls = append(calls, call)
	}
	return calls
}

func (c *ToolCall) readMember(p *parser, name []byte) {
	switch string(name) {
	case "id":
		c.ID, _ = p.id()
	case "original_id":
		c.OriginalID, _ = p.id()
	case "function":
		for name := range p.members() {
			c.readFunctionMember(p, name)
		}
	default:
		c.readFunctionMember(p, name)
	}
}

func (c *ToolCall) readFunctionMember(p *parser, name []byte) {
	switch string(name) {
	case "name":
		c.Name = p.text()
	case "arguments":
		c.Arguments = p.arguments()
	default:
		p.value()
	}
}

// arguments also reads OpenAI's form, a string that holds the JSON.
func (p *parser) arguments() json.RawMessage {
	if p.peek() != '"' {
		return p.raw()
	}
	quoted := p.value()
	if quoted == nil {
		return nil
	}
	inner := jsontext.Value(bytes.TrimSpace(unquote(quoted)))
	if len(inner) == 0 {
		return nil
	}
	if inner.Kind() != '{' || tooDeep(inner, maxDepth-argumentsDepth) || !inner.IsValid(tolerant) {
		p.reject(quoted, "must be a JSON object, or a string that holds one")
		return nil
	}
	return compact(inner)
}

// argumentsDepth is how many levels of an encoded request enclose a call's arguments.
const argumentsDepth = 7

// Encode writes the request as a _tool_request_event.
func (r *ToolRequest) Encode() []byte {
	size := len(r.UserContext)
	for _, call := range r.Calls {
		size += len(call.Arguments) + 160
	}
	w := newEvent(size, typeToolRequest, identifier{text: r.ID}, identifier{r.RequestID, r.NumericRequestID})
	w.text("model", r.Model)
	w.optionalTime("expires_at", r.ExpiresAt)
	w.optionalRaw("user_context", r.UserContext)
	w.toolCalls(r.Calls)
	return w.finish()
}

func (w *writer) toolCalls(calls []ToolCall) {
	w.open("tool_calls", '[')
	for _, call := range calls {
		w.openElement()
		w.text("id", call.ID)
		w.text("type", "function")
		w.text("original_id", call.OriginalID)
		w.open("function", '{')
		w.text("name", call.Name)
		if len(call.Arguments) == 0 {
			w.literal("arguments", "{}")
		} else {
			w.raw("arguments", call.Arguments)
		}
		w.close('}')
		w.close('}')
	}
	w.close(']')
}
