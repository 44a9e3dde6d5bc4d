package provider

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"net/http"
)

// IsEventStream tells server-sent events from one whole body by the first
// bytes, since servers mislabel both and some ignore the request to stream.
func IsEventStream(resp *http.Response) bool {
	reader := bufio.NewReader(resp.Body)
	resp.Body = struct {
		io.Reader
		io.Closer
	}{reader, resp.Body}
	for {
		first, _, err := reader.ReadRune()
		switch {
		case err != nil:
			return false
		case first == '\ufeff' || first == ' ' || first == '\t' || first == '\r' || first == '\n':
			continue
		}
		_ = reader.UnreadRune()
		start, _ := reader.Peek(reader.Buffered())
		for _, field := range [...]string{":", "data:", "event:", "id:", "retry:", "error:"} {
			if n := min(len(start), len(field)); string(start[:n]) == field[:n] {
				return true
			}
		}
		return false
	}
}

// Event is one server-sent event. Its fields are valid until the next is read.
type Event struct{ Name, Data []byte }

// EventReader reads server-sent events in bounded memory.
type EventReader struct {
	attempt *Attempt
	lines   *bufio.Scanner
	event   Event
}

// Events reads the events of a stream.
func (a *Attempt) Events(stream io.Reader) *EventReader {
	lines := bufio.NewScanner(stream)
	lines.Buffer(nil, MaxReplyBytes)
	return &EventReader{attempt: a, lines: lines}
}

// Next returns the next event that has data, or io.EOF.
func (r *EventReader) Next() (Event, error) {
	event := &r.event
	event.Name, event.Data = event.Name[:0], event.Data[:0]
	for r.lines.Scan() {
		line := r.lines.Bytes()
		field, value, _ := bytes.Cut(line, []byte(":"))
		switch value = bytes.TrimPrefix(value, []byte(" ")); string(field) {
		case "event":
			event.Name = append(event.Name[:0], value...)
		case "error": // llama.cpp's own field
			event.Name = append(event.Name[:0], field...)
			fallthrough
		case "data":
			if len(event.Data) > 0 {
				event.Data = append(event.Data, '\n')
			}
			if event.Data = append(event.Data, value...); len(event.Data) > MaxReplyBytes {
				return Event{}, r.attempt.fail(tooLarge())
			}
		default:
			if len(line) == 0 && len(event.Data) > 0 {
				return *event, nil
			} else if len(line) == 0 {
				event.Name = event.Name[:0]
			} else if line[0] == '{' && HasError(string(line)) {
				// Google and some gateways break a stream off with a bare error object.
				return Event{}, r.attempt.Failed(string(line))
			} else if string(line) == "{" {
				return Event{}, r.rest()
			}
		}
	}
	switch err := r.lines.Err(); {
	case errors.Is(err, bufio.ErrTooLong):
		return Event{}, r.attempt.fail(tooLarge())
	case err != nil:
		return Event{}, err
	case len(event.Data) > 0:
		return *event, nil
	default:
		return Event{}, io.EOF
	}
}

// rest reads a bare error object that is spread over the remaining lines.
func (r *EventReader) rest() error {
	text := []byte("{")
	for len(text) < maxErrorBytes && r.lines.Scan() {
		text = append(text, r.lines.Bytes()...)
	}
	return r.attempt.Failed(string(text))
}
