package integration

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
)

// ticket names a request by its key and its place among that key's. It is the request's text and its user_context.
type ticket struct{ Key, Number int }

func (t ticket) String() string { return fmt.Sprintf(`{"key":%d,"number":%d}`, t.Key, t.Number) }

// answer is a ChatResponse, read with none of the processor's code.
type answer struct {
	RequestID  string `json:"request_id"`
	Status     string
	RetryCount int    `json:"retry_count"`
	Context    ticket `json:"user_context"`
	Response   struct{ Content string }
	Failure    struct{ Reason string }
}

func decodeAnswer(value []byte) (answer, error) {
	var event struct{ Attributes answer }
	if err := json.Unmarshal(value, &event); err != nil {
		return answer{}, fmt.Errorf("response %.200q: %w", value, err)
	}
	return event.Attributes, nil
}

// ledger is what the producer, the model and a consumer have seen. Its slices have an entry for each key.
type ledger struct {
	sent, answered, lastCalled []int
	// prompts has the system prompt of each call for a request.
	prompts map[ticket][]string
	// late are the calls that came after their request's response.
	late       []ticket
	excuseLate bool
}

func newLedger(keys int) ledger {
	return ledger{sent: make([]int, keys), answered: make([]int, keys), lastCalled: make([]int, keys), prompts: map[ticket][]string{}}
}

func (l *ledger) called(t ticket, prompt string) {
	l.prompts[t], l.lastCalled[t.Key] = append(l.prompts[t], prompt), t.Number
	if t.Number < l.answered[t.Key] && !l.excuseLate {
		l.late = append(l.late, t)
	}
}

func (l *ledger) requests() (total int) {
	for _, sent := range l.sent {
		total += sent
	}
	return total
}

func (l *ledger) allAnswered() bool { return slices.Equal(l.sent, l.answered) }

func (l *ledger) repeats() (total int) {
	for _, calls := range l.prompts {
		total += len(calls) - 1
	}
	return total
}

// faults lists where the responses, in the topic's order, are not one plain success for each request in its key's order.
func (l *ledger) faults(responses [][]byte) (faults []string) {
	report := func(what string, t ticket) { faults = append(faults, what+": "+t.String()) }
	seen, latest := map[ticket]bool{}, make([]int, len(l.sent))
	for _, value := range responses {
		a, err := decodeAnswer(value)
		switch t := a.Context; {
		case err != nil || a.Status != "SUCCESS" || a.RetryCount != 0 || a.Response.Content != t.String():
			report("wrong response", t)
		case seen[t]:
			report("duplicate", t)
		case t.Number < latest[t.Key]:
			report("out of order", t)
		default:
			latest[t.Key] = t.Number
		}
		seen[a.Context] = true
	}
	for key, sent := range l.sent {
		for number := range sent {
			if t := (ticket{key, number}); !seen[t] {
				report("lost", t)
			}
		}
	}
	for _, t := range l.late {
		report("called after its response", t)
	}
	return faults
}

func TestLedgerFindsPlantedFaults(t *testing.T) {
	response := func(number int) []byte {
		t := ticket{Number: number}
		return fmt.Appendf(nil, `{"attributes":{"status":"SUCCESS","user_context":%s,"response":{"content":%s}}}`, t, quote(t.String()))
	}
	first, second := response(0), response(1)
	for want, responses := range map[string][][]byte{
		"":               {first, second},
		"duplicate":      {first, second, second},
		"lost":           {second},
		"out of order":   {second, first},
		"wrong response": {first, []byte(strings.Replace(string(second), "SUCCESS", "FAILED", 1))},
	} {
		l := newLedger(1)
		l.sent[0] = 2
		faults := l.faults(responses)
		if got, _, _ := strings.Cut(strings.Join(faults, ""), ":"); got != want || len(faults) > 1 {
			t.Errorf("found %q, want %q", faults, want)
		}
	}
}
