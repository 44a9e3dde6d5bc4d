package events

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"strings"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"
)

// The limits of one event.
const (
	maxBytes = 16 << 20
	maxDepth = 128
)

const (
	typeChatRequest  = "_chat_request_event"
	typeChatResponse = "_chat_response_event"
	typeToolRequest  = "_tool_request_event"
	typeToolResponse = "_tool_response_event"
	typeRetry        = "_retry_event"
	typeRouting      = "_model_routing_event"
	typeIgnored      = "_request_ignored_event"
)

// DecodeError says why a record is no readable event.
type DecodeError struct {
	// Reason is null_value, too_large, not_json, invalid_utf8, too_deep, wrong_type or invalid_event.
	Reason string
	// Message never quotes the record.
	Message string
}

func (e *DecodeError) Error() string { return e.Reason + ": " + e.Message }

func notJSON(message string) error      { return &DecodeError{"not_json", message} }
func invalidEvent(message string) error { return &DecodeError{"invalid_event", message} }

// envelope is an event with its attributes read into an A.
type envelope[A any] struct {
	id, upstreamID             string
	numericID, numericUpstream bool
	attributes                 A
	flaws                      flaws
}

// attributeReader reads the value of one attribute, or returns false for a name that it does not know.
type attributeReader[A any] func(attributes *A, p *parser, name []byte) bool

// decodeEvent reads an event of the wanted type in any of its wrappings.
func decodeEvent[A any](data []byte, wantType string, read attributeReader[A]) (*envelope[A], error) {
	event, payload, err := decodeObject(data, wantType, read)
	if payload == nil {
		return event, err
	}
	if payload.Kind() == '"' {
		payload = unquote(payload)
	}
	event, _, err = decodeObject(payload, wantType, read)
	return event, err
}

// decodeStrictly is for the events that have no way to carry a flaw.
func decodeStrictly[A any](data []byte, wantType string, read attributeReader[A]) (*envelope[A], error) {
	event, err := decodeEvent(data, wantType, read)
	if err == nil && event.flaws.first != "" {
		return nil, invalidEvent(event.flaws.first)
	}
	return event, err
}

// decodeObject also returns the payload when data is Kafka Connect's wrapper.
func decodeObject[A any](data []byte, wantType string, read attributeReader[A]) (*envelope[A], jsontext.Value, error) {
	text, err := jsonText(data)
	if err != nil {
		return nil, nil, err
	}
	p := newParser(text)
	if p.peek() != '{' {
		return nil, nil, notAnObject(p, data)
	}
	top := topLevel[A]{envelope: new(envelope[A])}
	for name := range p.members() {
		top.read(p, name, read)
	}
	if err := p.finish(data); err != nil {
		return nil, nil, err
	}
	if !top.hasType(wantType) {
		return nil, nil, &DecodeError{"wrong_type", "the event's type is not " + wantType + "; send it to the topic for its type"}
	}
	if top.idFlaws.first != "" {
		top.flaws = top.idFlaws
	}
	if top.hasSchema && !top.nested && !top.bare {
		return top.envelope, top.payload, nil
	}
	return top.envelope, nil, nil
}

// topLevel gathers the outermost object, whose form is known only at its end.
type topLevel[A any] struct {
	*envelope[A]
	eventType, payload      jsontext.Value
	idFlaws                 flaws
	hasSchema, nested, bare bool
}

func (t *topLevel[A]) read(p *parser, name []byte, read attributeReader[A]) {
	switch string(name) {
	case "id":
		p.flaws = flaws{}
		t.id, t.numericID = p.id()
		t.idFlaws = p.flaws
	case "upstreamEventId":
		t.upstreamID, t.numericUpstream = p.id()
	case "type":
		t.eventType = p.value()
	case "schema":
		t.hasSchema = p.value() != nil
	case "payload":
		t.payload = p.value()
	case "attributes":
		t.readNested(p, read)
	default:
		p.flaws = t.flaws
		if !t.nested && read(&t.attributes, p, name) {
			t.bare, t.flaws = true, p.flaws
		} else {
			p.value()
		}
	}
}

// readNested makes the attributes read so far unknown fields of an envelope.
func (t *topLevel[A]) readNested(p *parser, read attributeReader[A]) {
	if kind := p.peek(); kind == 'n' || (t.bare && kind != '{') {
		p.value()
		return
	}
	var empty A
	t.attributes, t.nested, p.flaws = empty, true, flaws{}
	for name := range p.members() {
		if !read(&t.attributes, p, name) {
			p.value()
		}
	}
	t.flaws = p.flaws
}

// hasType accepts no type, _chat_request_event, chat_request, ChatRequestEvent and their like.
func (t *topLevel[A]) hasType(want string) bool {
	if t.eventType == nil || t.eventType.Kind() == 'n' {
		return true
	}
	if t.eventType.Kind() != '"' {
		return false
	}
	got := unquote(t.eventType)
	return string(got) == want || foldType(string(got)) == foldType(want)
}

func foldType(name string) string {
	return strings.TrimSuffix(strings.ToLower(strings.ReplaceAll(name, "_", "")), "event")
}

const (
	byteOrderMark     = "\xEF\xBB\xBF"
	whitespace        = " \t\r\n"
	registryPrefixLen = 5
)

// jsonText strips what may come before the JSON, and applies the limits.
func jsonText(data []byte) ([]byte, error) {
	switch {
	case data == nil:
		return nil, &DecodeError{"null_value", "the record has no value"}
	case len(data) > maxBytes:
		return nil, &DecodeError{"too_large", fmt.Sprintf("the value has %d bytes and the limit is 16 MiB", len(data))}
	}
	text := data
	if hasRegistryPrefix(text) {
		text = text[registryPrefixLen:]
	}
	text = bytes.TrimPrefix(bytes.TrimLeft(text, whitespace), []byte(byteOrderMark))
	if !utf8.Valid(text) {
		if format := binaryFormat(data); format != "" && !bytes.HasPrefix(text, []byte(`{"`)) {
			return nil, notJSON(format)
		}
		return nil, &DecodeError{"invalid_utf8", "the value is not valid UTF-8; encode the JSON as UTF-8"}
	}
	if tooDeep(text, maxDepth) {
		return nil, &DecodeError{"too_deep", fmt.Sprintf("the value is nested deeper than %d levels", maxDepth)}
	}
	return text, nil
}

func hasRegistryPrefix(data []byte) bool { return len(data) > registryPrefixLen && data[0] == 0 }

// binaryFormat describes data that is not JSON when its first bytes give it away.
func binaryFormat(data []byte) string {
	const advice = "; send JSON, for example with the JSON Schema serializer"
	switch {
	case hasRegistryPrefix(data):
		return "the value is not JSON: after a Schema Registry prefix it looks like Avro or Protobuf" + advice
	case bytes.HasPrefix(data, []byte("Obj\x01")), bytes.HasPrefix(data, []byte("\xC3\x01")):
		return "the value is not JSON: it looks like Avro" + advice
	case bytes.HasPrefix(data, []byte("\xFF\xFE")), bytes.HasPrefix(data, []byte("\xFE\xFF")), bytes.HasPrefix(data, []byte("{\x00")):
		return "" // UTF-16
	}
	head := data[:min(len(data), 64)]
	if bytes.HasPrefix(bytes.TrimLeft(head, whitespace), []byte("{")) {
		return ""
	}
	// Both formats start with small tags and lengths, which are control characters.
	if bytes.ContainsFunc(head, func(r rune) bool { return r < ' ' && !strings.ContainsRune(whitespace, r) }) {
		return "the value is not JSON: it is binary and looks like Avro or Protobuf" + advice
	}
	return ""
}

func tooDeep(text []byte, limit int) bool {
	if bytes.Count(text, []byte("{"))+bytes.Count(text, []byte("[")) <= limit {
		return false
	}
	depth, inString := 0, false
	for i := 0; i < len(text); i++ {
		switch c := text[i]; {
		case c == '"':
			inString = !inString
		case inString && c == '\\':
			i++
		case inString:
		case c == '{' || c == '[':
			if depth++; depth > limit {
				return true
			}
		case c == '}' || c == ']':
			depth--
		}
	}
	return false
}

func notAnObject(p *parser, record []byte) error {
	value := p.value()
	if err := p.finish(record); err != nil {
		return err
	}
	switch value.Kind() {
	case 'n':
		return &DecodeError{"null_value", "the value is null"}
	case '[':
		return invalidEvent("the value is a JSON array; send each event as a record of its own")
	case '"':
		return invalidEvent("the value is a JSON string, not an object; it may have been encoded twice")
	default:
		return invalidEvent("the value is not a JSON object")
	}
}

// finish reports a syntax error by position only, because the library's text quotes the input.
func (p *parser) finish(record []byte) error {
	rest := bytes.TrimLeft(p.data[p.decoder.InputOffset():], whitespace)
	if p.err == nil && len(rest) == 0 {
		return nil
	}
	if format := binaryFormat(record); format != "" && !bytes.HasPrefix(p.data, []byte(`{"`)) {
		return notJSON(format)
	}
	var syntax *jsontext.SyntacticError
	switch {
	case p.err == nil:
		return notJSON("the value is not JSON: more text follows the first value; send one event per record")
	case errors.Is(p.err, io.ErrUnexpectedEOF):
		return notJSON("the value is not JSON: it ends too early")
	case errors.As(p.err, &syntax):
		return notJSON(fmt.Sprintf("the value is not JSON: syntax error at byte %d", int(syntax.ByteOffset)+len(record)-len(p.data)))
	default:
		return notJSON("the value is not JSON: it is empty")
	}
}
